"""Cases with one cause, owned and acted on as one, and the alerts about them."""

from django.db.models import Q
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.utils.translation import gettext as _

from reconcile.access.permissions import name_of, scope, sees
from reconcile.cases import incidents, notes
from reconcile.cases.wording import read_reasons
from reconcile.console import accounts, health, offers, standing
from reconcile.console.lists import choosing, paging, totals
from reconcile.console.lists.tables.cases import AlertTable, CaseTable, IncidentTable, page_of
from reconcile.console.views.providers import pause_offer
from reconcile.console.views.triage import owner_in
from reconcile.console.web.pages import done, page, render
from reconcile.console.wording import next_step
from reconcile.db import clock
from reconcile.engine.capacity.pauses import Pauses, Scope
from reconcile.models.cases import Case, Incident
from reconcile.models.proposals import Item, Proposal
from reconcile.notifications import delivery, wording


@page(methods=("GET",))
def index(request: HttpRequest) -> HttpResponse:
    resolved = request.GET.get("view") == "resolved"
    rows = scope(request.user, Incident.objects.filter(resolved_at__isnull=not resolved))
    shown = paging.newest(*paging.window(request, rows.select_related("owner"), indexed=not resolved))
    cases = scope(request.user, Case.objects.filter(incident__in=shown.rows))
    case_counts, open_counts = totals.counts_by("incident", cases, Q(closed_at=None))
    standings = standing.of(request.user, shown.rows)
    read_reasons(shown.rows)
    for row in shown.rows:
        row.standing = standings[row.id]
        row.case_count, row.open_count = case_counts[row.id], open_counts[row.id]
    table = IncidentTable(shown.rows, exclude=["open_cases" if resolved else "all_cases"])
    context = {"view": "resolved" if resolved else "open", "shown": shown, "table": table}
    return render(request, "reconcile/incidents.html", context)


@page()
def incident(request: HttpRequest, pk: int) -> HttpResponse:
    user, now = request.user, clock.now()
    found = choosing.visible(request, Incident.objects.select_related("owner"), pk)
    if request.method == "POST":
        return _act(request, found)
    cases, pauses = scope(user, found.cases.open()), Pauses.load()
    items = Item.objects.filter(stage__in=cases.values("stage"), ended_at=None)
    under_way = Proposal.objects.filter(id__in=items.values("proposal"), state__in=("pending", "running"))
    if "alert" in request.GET and not (found.breaker_open or found.account):
        first_two = list(cases.one_each()[:2])
        if len(first_two) == 1:
            return HttpResponseRedirect(page_of(first_two[0]))
    found.standing = standing.of(user, [found])[found.id]
    providers = {provider.name: provider for provider in health.of_providers(user, pauses, now)}
    context = {
        "incident": found,
        "now": now,
        "is_mine": found.standing.owners == [name_of(user)],
        "sees_whole": incidents.sees_whole(user, found),
        "count": cases.tally(),
        "reasons": totals.by_reason(cases),
        "currencies": totals.by_currency(cases),
        "is_limited": not sees(user, None),
        "provider": providers.get(found.provider),
        "pause": found.provider and pause_offer(user, pauses, Scope.PROVIDER, found.provider),
        "step": next_step.of_incident(user, found, cases, list(under_way.order_by("id")[:1]), pauses),
        "told": delivery.about(user, found),
        "notes": scope(user, found.notes.order_by("-id"))[:100],
        "why_not_note": notes.why_not_add(user, found),
        "why": offers.for_many(user),
        "own": {
            "take": incidents.why_not_assign(user, found, user),
            "assign": incidents.why_not_assign(user, found),
            "acknowledge": incidents.why_not_acknowledge(user, found),
        },
    }
    if found.account:  # It takes the provider's place, which is well.
        [account] = accounts.of(user, [(found.provider, found.account)], pauses, now)
        context |= {"account": account, "pause": pause_offer(user, pauses, Scope.ACCOUNT, account.key)}
    context |= CaseTable(request, cases).paged(request) | offers.assignees()
    return render(request, "reconcile/incident.html", context)


def _act(request: HttpRequest, found: Incident) -> HttpResponse:
    action = choosing.asked(request, "take", "assign", "acknowledge")
    if action == "acknowledge":
        values = {"count": f"{incidents.acknowledge(request.user, found):,}"}
        whole = _("The incident is acknowledged. Cases acknowledged with it: %(count)s.")
        part = _("Cases acknowledged: %(count)s.")
    else:
        owner = request.user if action == "take" else owner_in(request)
        values = {"count": f"{incidents.assign(request.user, found, owner):,}", "name": name_of(owner)}
        whole = _("The incident is assigned to %(name)s. Cases assigned with it: %(count)s.")
        part = _("Cases assigned to %(name)s: %(count)s.")
    if incidents.sees_whole(request.user, found):
        return done(request, whole % values, request.path)
    rest = _("The rest of the incident is beyond your tenants, and is left as it was.")
    return done(request, f"{part % values} {rest}", request.path, "warn")


@page(methods=("GET",))
def undelivered(request: HttpRequest) -> HttpResponse:
    rows = delivery.undelivered_for(request.user)
    rows = rows.select_related("incident", "message", "user", "operation")
    shown = paging.newest(*paging.window(request, rows, indexed=True))
    read_reasons(row.incident for row in shown.rows)
    for row in shown.rows:
        row.what, row.who = wording.label(row.kind), delivery.recipient(request.user, row)
    context = {"view": "alerts", "shown": shown, "table": AlertTable(shown.rows)}
    return render(request, "reconcile/alerts.html", context)
