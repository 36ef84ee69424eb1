"""A person's own messages."""

from typing import Any

from django.db.models import Exists, OuterRef, Subquery
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseRedirect
from django.shortcuts import get_object_or_404
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from reconcile.cases.wording import read_reasons
from reconcile.console.lists import paging
from reconcile.console.web.pages import done, page, render
from reconcile.core import registry
from reconcile.db import clock
from reconcile.models.cases import Case, count_cases
from reconcile.models.messages import ASKING_FOR_APPROVAL, INCIDENT_NEWS, Kind, Message
from reconcile.notifications import addresses, readers, wording
from reconcile.proposals import approvals
from reconcile.proposals.results import Results

VIEWS = {"all": gettext_lazy("All"), "unread": gettext_lazy("Unread")}
_ON_OPERATIONS = ("case__operation", "proposal__operation", "note__operation")


@page()
def index(request: HttpRequest) -> HttpResponse:
    if request.method == "POST":
        return _mark_read(request)
    user, view = request.user, request.GET.get("view") or "all"
    if view not in VIEWS:
        raise Http404
    unread = readers.unread(user)
    rows = (unread if view == "unread" else readers.inbox(user)).prefetch_related("alerts")
    rows = rows.select_related(*wording.RELATED, *_ON_OPERATIONS)
    rows = rows.defer(*(f"{path}__input" for path in _ON_OPERATIONS))
    theirs = Case.objects.open().filter(incident=OuterRef("incident"), owner=OuterRef("user"))
    left = theirs.values("owner").annotate(number=count_cases()).values("number")
    current = Message.objects.filter(id=OuterRef("id")).current()
    rows = rows.annotate(still_theirs=Subquery(left), is_current=Exists(current))
    shown = paging.newest(*paging.window(request, rows, indexed=True))
    read_reasons(row.incident for row in shown.rows)
    results = Results({row.proposal for row in shown.rows if row.proposal})
    new = set(unread.filter(id__in=[row.id for row in shown.rows]).values_list("id", flat=True))
    context = {
        "view": view,
        "views": VIEWS,
        "shown": shown,
        "entries": [_entry(row, results, row.id in new) for row in shown.rows],
        "newest_unread": unread.order_by("-id").values_list("id", flat=True).first(),
    }
    return render(request, "reconcile/inbox.html", context)


def _entry(message: Message, results: Results, is_unread: bool) -> dict[str, Any]:
    about = message.case or message.proposal or message.note
    operation = about and about.operation
    if message.proposal:
        approvals.show_lapse(message.proposal)
    return {
        "message": message,
        "content": wording.word(message, results),
        "is_unread": is_unread,
        "operation": operation if operation and operation.name not in registry.urgent_names() else None,
        "state": message.proposal.state if message.proposal and message.kind in ASKING_FOR_APPROVAL else "",
        "since": _since(message),
    }


def _since(message: Any) -> str:
    """A message keeps its words, so this says which of them no longer hold."""
    if message.kind in (Kind.PAUSED, Kind.HELD) and not message.is_current:
        # A pause that is lifted may leave another, or an outage.
        return _("Resumed afterwards") if message.kind == Kind.PAUSED else _("No longer held")
    if not (message.incident and message.kind in INCIDENT_NEWS):
        return ""
    if message.incident.resolved_at:
        return _("Resolved")
    said = [_("No longer held")] if message.details.get("held") and not message.incident.holds_calls else []
    if message.details.get("yours", 0) > (message.still_theirs or 0):
        owns_the_outage = message.incident.breaker_open and message.incident.owner_id == message.user_id
        keeps_some = message.still_theirs or owns_the_outage
        said.append(
            _("Fewer of its cases are yours now") if keeps_some else _("None of its cases is yours now")
        )
    return " · ".join(map(str, said))


def _mark_read(request: HttpRequest) -> HttpResponse:
    """Only up to the newest that the page knew of, so that nothing is marked unseen."""
    newest = paging.whole_number(request.POST.get("up_to"), "up_to") or 0
    readers.inbox(request.user).filter(read_at=None, id__lte=newest).update(read_at=clock.now())
    return done(request, _("They are marked as read."), request.path)


@page(methods=("GET",))
def open_message(request: HttpRequest, pk: int) -> HttpResponse:
    message = get_object_or_404(readers.inbox(request.user), id=pk)
    Message.objects.filter(id=pk, read_at=None).update(read_at=clock.now())
    return HttpResponseRedirect(addresses.of_message(message))
