"""What people write on operations, cases and incidents."""

from datetime import timedelta
from typing import Any

from django.db import transaction
from django.utils.translation import gettext as _

from reconcile.access import audit_trail, permissions
from reconcile.access.permissions import User
from reconcile.access.refusals import Refusal
from reconcile.cases import locks, mentions
from reconcile.core.redaction import scrub
from reconcile.db import clock
from reconcile.errors import Refused
from reconcile.models import OperationRecord
from reconcile.models.cases import Case, Incident, Note

MAX_LENGTH = 5000
SAME_NOTE_WITHIN = timedelta(minutes=1)


def checked(text: str, if_empty: str = "") -> str:
    """The text as it will be stored. `if_empty` makes it required, and is the sentence that says so."""
    text = scrub(str(text or "")).replace("\r\n", "\n").strip()
    if if_empty and not text:
        raise Refused(if_empty)
    if len(text) > MAX_LENGTH:
        raise Refused(_("The text is longer than %(limit)s characters.") % {"limit": f"{MAX_LENGTH:,}"})
    return text


def why_not_add(user: User, about: OperationRecord | Case | Incident) -> Refusal:
    if isinstance(about, Incident):
        if (why := permissions.why_not(user, "note")) or permissions.sees(user, None):
            return why
        sentence = _("Only someone who sees every tenant can write on an incident.")
        return Refusal("beyond_tenants", sentence, forbidden=True)
    if (why := permissions.why_not_in(user, "note", about.tenant)) or not getattr(about, "erased_at", None):
        return why
    return Refusal("erased", _("Its content was erased, so it takes no more notes."))


@transaction.atomic
def add(user: User, about: OperationRecord | Case | Incident, text: str) -> Note:
    permissions.require(why_not_add(user, about))
    text, links = checked(text, _("Write something in the note.")), links_to(about)
    # Held, so that the second request of a double click waits, and then finds the first one's note.
    if isinstance(about, Case):
        locks.operations([about.operation_id] if about.operation_id else [])
    list(type(about).objects.filter(id=about.id).select_for_update(no_key=True).values_list("id"))
    author, now = permissions.name_of(user), clock.now()
    if repeated := about.notes.filter(author=author, text=text, at__gte=now - SAME_NOTE_WITHIN).first():
        return repeated
    note = Note.objects.create(author=author, at=now, text=text, **links)
    audit_trail.record(user, "note", note=note.id, **links)
    mentions.tell(user, [note])
    return note


def links_to(about: OperationRecord | Case | Incident) -> dict[str, Any]:
    """The columns by which a note or an audit entry names what it is about."""
    if isinstance(about, Incident):
        return {"incident_id": about.id, "tenant": None}
    if isinstance(about, Case):
        return {"case_id": about.id, "operation_id": about.operation_id, "tenant": about.tenant}
    return {"operation_id": about.id, "tenant": about.tenant}
