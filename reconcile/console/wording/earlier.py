"""What people have said of some operations before, for whoever proposes or approves more."""

from dataclasses import dataclass
from datetime import datetime

from django.utils.translation import gettext as _

from reconcile.access.permissions import User, scope
from reconcile.console.web.links import url
from reconcile.console.wording.timeline import ENDINGS
from reconcile.models.cases import Note
from reconcile.models.proposals import Item, Proposal

SHOWN = 5  # Of each kind.


@dataclass
class Remark:
    what: str
    words: str
    at: datetime | None
    link: str


@dataclass
class Earlier:
    refusals: list[Remark]
    notes: list[Remark]
    more: bool


def about(user: User, operation_ids: list[int]) -> Earlier:
    held = Item.objects.filter(operation_id__in=operation_ids).exclude(why="removed").values("proposal_id")
    ended = (
        Proposal.objects.filter(id__in=held, state__in=ENDINGS)
        .exclude(ended_by="")
        .exclude(submitted_at=None)
    )
    # Rejections come first, so that a run of revoked proposals cannot push one off the page.
    refused = list(ended.order_by("state", "-id")[: SHOWN + 1])
    visible = set(scope(user, ended).filter(id__in=[one.id for one in refused]).values_list("id", flat=True))
    notes = scope(user, Note.objects.filter(operation_id__in=operation_ids)).exclude(text="")
    newest = list(notes.select_related("operation").defer("operation__input").order_by("-id")[: SHOWN + 1])
    return Earlier(
        [_of_refusal(proposal, proposal.id in visible) for proposal in refused[:SHOWN]],
        [_of_note(note) for note in newest[:SHOWN]],
        more=max(len(refused), len(newest)) > SHOWN,
    )


def _of_refusal(proposal: Proposal, is_visible: bool) -> Remark:
    what = ENDINGS[proposal.state] % {"name": proposal.ended_by, "id": proposal.id}
    if not is_visible:
        return Remark(what, _("It reached other tenants, so its reason is not shown."), proposal.ended_at, "")
    return Remark(what, proposal.ended_note, proposal.ended_at, url("proposal", proposal.id))


def _of_note(note: Note) -> Remark:
    what = _("%(name)s wrote a note on %(work)s.") % {"name": note.author, "work": note.operation}
    return Remark(what, note.text, note.at, url("operation", note.operation_id))
