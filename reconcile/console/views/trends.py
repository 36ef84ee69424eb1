"""How cases have gone, for a team's lead, and how calls have gone on each of a provider's accounts."""

from collections import Counter
from heapq import nsmallest

from django.http import Http404, HttpRequest, HttpResponse

from reconcile import conf, throttle
from reconcile.access.permissions import scope, tenants_of
from reconcile.cases import teams
from reconcile.console import trends, waiting
from reconcile.console.chart import Charts, stamp
from reconcile.console.web.links import url
from reconcile.console.web.pages import page, render
from reconcile.core import registry
from reconcile.core.definitions.accounts import is_unknown
from reconcile.db import clock
from reconcile.engine.capacity.pauses import Pauses
from reconcile.models import Stage
from reconcile.models.cases import Case
from reconcile.search.text import folded
from reconcile.trends import calls, casework
from reconcile.trends.counts import Counts

MOST_CAUSES = 8
MOST_ACCOUNTS = 10


@page(methods=("GET",))
def of_cases(request: HttpRequest) -> HttpResponse:
    throttle.check("console-report", request, conf.console().report_rate)
    user, now, team = request.user, clock.now(), request.GET.get("team", "")
    period, context = trends.asked_period(request, "week", now)
    edges, only = period.edges(now), {"team": team} if team else {}
    cases = scope(user, Case.objects.filter(**only))
    work = casework.during(cases, edges)
    reading = calls.read(period, now, tenants_of(user), ["start"], **{name: [team] for name in only})
    charts = {
        "flow": trends.of_cases(cases, edges, **only),
        "unknowns": trends.of_unknowns(trends.intervals(reading.sums[0], period, now), edges),
        **trends.of_casework(work, edges),
    }
    opened = {"view": "all", "new_from": stamp(edges[0]), **only}
    causes = [
        (
            reason,
            provider,
            count,
            url("queue", reason=reason, provider=provider, **opened) if provider else "",
        )
        for (reason, provider), count in work.causes[:MOST_CAUSES]
    ]
    context |= {
        **charts,
        "all": Charts("cases", list(charts.values())),
        "team": team,
        "teams": sorted({*(each.name for each in teams.all_teams()), *only.values()}),
        "causes": causes,
        "unacknowledged": work.unacknowledged,
        "still_unknown": casework.still_unknown(scope(user, Stage.objects.all()), team),
        "is_behind": reading.is_behind,
    }
    return render(request, "reconcile/trends.html", context)


@page(methods=("GET",))
def of_accounts(request: HttpRequest) -> HttpResponse:
    """There may be thousands, so it charts those with the most trouble, or those asked for."""
    throttle.check("console-report", request, conf.console().report_rate)
    user, now, provider = request.user, clock.now(), request.GET.get("provider", "")
    if provider not in registry.providers:
        raise Http404
    period, context = trends.asked_period(request, "hour", now)
    tenants, asked = tenants_of(user), request.GET.get("account", "")
    [sums] = calls.read(period, now, tenants, ["account"], provider=[provider]).sums
    totals = {account: counts for (account,), counts in sums.items() if counts.calls or counts.timed}
    waits = waiting.by("account", scope(user, Stage.objects.filter(provider=provider)), Pauses.load(), now)
    overdue = Counter({name: sum(w.count for w in its if w.due_at <= now) for name, its in waits.items()})
    wanted = folded(asked)
    names = [name for name in {*totals, *waits} if wanted in folded(name)]

    def urgency(name: str) -> tuple[bool, int, int, str]:
        counts = totals.get(name) or Counts()
        return not wanted or folded(name) != wanted, -counts.troubles - overdue[name], -counts.calls, name

    shown = nsmallest(MOST_ACCOUNTS, names, key=urgency)
    reading = calls.read(period, now, tenants, ["account", "start"], provider=[provider], account=shown)
    accounts = []
    for place, name in enumerate(shown):
        counts = trends.intervals(reading.sums[0], period, now, name)
        charts = trends.of_calls(f"account-{place}", counts, period.edges(now))
        accounts.append(("" if is_unknown(name) else name, charts, waits.get(name)))
    context |= {"provider": provider, "asked": asked, "accounts": accounts, "count": len(names)}
    return render(request, "reconcile/account_trends.html", context | {"is_behind": reading.is_behind})
