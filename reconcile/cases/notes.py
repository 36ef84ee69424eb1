"""What people write on operations, cases and incidents."""

from typing import Any

from django.db import transaction
from django.utils.translation import gettext as _

from reconcile.access import audit_trail, permissions
from reconcile.access.permissions import User
from reconcile.access.refusals import Refusal
from reconcile.core.redaction import scrub
from reconcile.db import clock
from reconcile.errors import Refused
from reconcile.models import OperationRecord
from reconcile.models.cases import Case, Incident, Note

MAX_LENGTH = 5000


def checked(text: str, if_empty: str = "") -> str:
    """The text as it will be stored. `if_empty` makes it required, and is the sentence that says so."""
    text = scrub(str(text or "")).strip()
    if if_empty and not text:
        raise Refused(if_empty)
    if len(text) > MAX_LENGTH:
        raise Refused(_("The text is longer than %(limit)s characters.") % {"limit": f"{MAX_LENGTH:,}"})
    return text


def why_not_add(user: User, about: OperationRecord | Case | Incident) -> Refusal:
    if isinstance(about, Incident):
        return permissions.why_not_in(user, "note", None)
    if (why := permissions.why_not_in(user, "note", about.tenant)) or not getattr(about, "erased_at", None):
        return why
    return Refusal("erased", _("Its content was erased, so it takes no more notes."))


@transaction.atomic
def add(user: User, about: OperationRecord | Case | Incident, text: str) -> Note:
    permissions.require(why_not_add(user, about))
    text, links = checked(text, _("Write something in the note.")), links_to(about)
    note = Note.objects.create(author=permissions.name_of(user), at=clock.now(), text=text, **links)
    audit_trail.record(user, "note", note=note.id, **links)
    return note


def links_to(about: OperationRecord | Case | Incident) -> dict[str, Any]:
    """The columns by which a note or an audit entry names what it is about."""
    if isinstance(about, Incident):
        return {"incident_id": about.id, "tenant": None}
    if isinstance(about, Case):
        return {"case_id": about.id, "operation_id": about.operation_id, "tenant": about.tenant}
    return {"operation_id": about.id, "tenant": about.tenant}
