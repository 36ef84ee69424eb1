"""The first page: whether anything is wrong, since when, and how much money is in doubt."""

from datetime import datetime, timedelta
from typing import Any

from django.db.models import Min, Q, QuerySet
from django.http import HttpRequest, HttpResponse
from django.utils.translation import gettext_lazy as _

from reconcile import conf, throttle
from reconcile.access.permissions import scope, sees
from reconcile.cases import teams
from reconcile.cases.reasons import NextAction
from reconcile.console import chart, health, trends
from reconcile.console.lists import totals
from reconcile.console.lists.tables.system import HealthTable
from reconcile.console.web.links import url
from reconcile.console.web.pages import page, render
from reconcile.db import clock
from reconcile.engine.capacity.pauses import Pauses, Scope
from reconcile.models.cases import Case, Incident, count_cases
from reconcile.models.proposals import Proposal
from reconcile.notifications import delivery
from reconcile.restores import fingerprint
from reconcile.trends import periods

HOUR, DAY = timedelta(hours=1), timedelta(days=1)
AGES = [(_("Under 1 h"), None, HOUR), (_("1–24 h"), HOUR, DAY), (_("Older"), DAY, None)]


@page(methods=("GET",))
def overview(request: HttpRequest) -> HttpResponse:
    throttle.check("console-report", request, conf.console().report_rate)
    user, now, pauses = request.user, clock.now(), Pauses.load()
    cases = scope(user, Case.objects.all())
    awake = Q(snoozed_until=None) | Q(snoozed_until__lte=now)
    asking = ~Q(next_action=NextAction.WAIT)
    counts = cases.open().aggregate(
        open=count_cases(),
        asking=count_cases(asking),
        since=Min("opened_at", filter=asking),
        overdue=count_cases(awake & Q(deadline__lte=now)),
        unacknowledged=count_cases(awake & Q(acknowledged_at=None)),
    )
    providers, currencies = health.of_providers(user, pauses, now), totals.by_currency(cases.open())
    context = {
        "counts": counts,
        "incidents": scope(user, Incident.objects.filter(resolved_at=None)).count(),
        "pending": scope(user, Proposal.objects.open(now).filter(state="pending")).count(),
        "ages": [label for label, *_span in AGES],
        "reasons": _by_reason_and_age(cases.open(), now),
        "currencies": currencies,
        "has_mismatch": any(doubt["mismatches"] for doubt in currencies),
        "is_limited": not sees(user, None),
        "table": HealthTable(providers),
        "down": [provider for provider in providers if provider.shape == "bad"],
        "workers": health.of_workers(now),
        "chart": trends.of_cases(cases, periods.DAY.edges(now)),
        "warnings": teams.warnings(),
        "undelivered": delivery.undelivered_for(user).count(),
        "withheld": fingerprint.withheld(),
        "paused": any(kind in (Scope.PROVIDER, Scope.OPERATION) for kind, _target in pauses.rows),
    }
    return render(request, "reconcile/overview.html", context)


def _by_reason_and_age(cases: QuerySet[Case], now: datetime) -> list[dict[str, Any]]:
    now = now.replace(microsecond=0)  # The links hold whole seconds, and each count must match its link.
    tests, links = {}, {}
    for index, (_label, least, most) in enumerate(AGES):
        bounds = [("opened_before", "opened_at__lt", least), ("opened_from", "opened_at__gte", most)]
        tests[f"age{index}"] = count_cases(Q(**{test: now - age for _n, test, age in bounds if age}))
        links[f"age{index}"] = {name: chart.stamp(now, age) for name, _test, age in bounds if age}
    groups: Any = cases.values("reason").annotate(count=count_cases(), oldest=Min("opened_at"), **tests)
    rows = list(groups.order_by("-count", "reason"))
    for row in rows:
        row["cells"] = [(row[age], url("queue", reason=row["reason"], **links[age])) for age in links]
    return rows
