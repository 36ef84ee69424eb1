"""Providers, pauses, workers, and webhooks that matched nothing."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

from django.core.exceptions import BadRequest
from django.db.models import Count
from django.http import HttpRequest, HttpResponse
from django.utils.translation import gettext as _

from reconcile import conf
from reconcile.access import permissions
from reconcile.access.permissions import User, scope
from reconcile.access.refusals import Refusal
from reconcile.cases import controls
from reconcile.console import accounts, health, trends, waiting
from reconcile.console.lists import choosing, paging
from reconcile.console.lists.filters import operation_names
from reconcile.console.lists.tables.accounts import AccountTable
from reconcile.console.lists.tables.system import PauseTable, WebhookTable, WorkerTable
from reconcile.console.web.pages import done, page, render
from reconcile.core import registry
from reconcile.core.states import Concern
from reconcile.db import clock
from reconcile.engine.capacity.pauses import Pauses, Scope
from reconcile.models import OperationRecord, Pause, Stage
from reconcile.models.cases import Case
from reconcile.models.webhooks import WebhookEvent
from reconcile.trends import calls
from reconcile.trends.periods import HOUR


@dataclass
class PauseOffer:
    """A button that resumes the target if it is paused, and otherwise pauses it."""

    scope: str
    target: str
    pause: Pause | None
    why: Refusal
    definition: Any  # The operation's, if the target is an operation that this release declares.


def pause_offer(user: User, pauses: Pauses, kind: str, target: str) -> PauseOffer:
    pause = pauses.rows.get((kind, target))
    why_not = controls.why_not_resume if pause else controls.why_not_pause
    definition = registry.latest(target) if kind == Scope.OPERATION else None
    return PauseOffer(kind, target, pause, why_not(user, kind, target), definition)


@page(methods=("GET",))
def index(request: HttpRequest) -> HttpResponse:
    user, now, pauses = request.user, clock.now(), Pauses.load()
    sees_all, workers = permissions.sees(user, None), health.of_workers(now)
    paused = [target for kind, target in pauses.rows if kind == Scope.OPERATION]
    names = sorted({*filter(health.belongs_to_host, operation_names()), *paused})
    targets: list[tuple[str, str]] = [(Scope.OPERATION, name) for name in names]
    if sees_all:  # A batch's name or an operation's id may be another tenant's.
        targets += [key for key in pauses.rows if key[0] in (Scope.BATCH, Scope.RECORD)][:100]
    unserved = scope(user, Case.objects.open()).filter(reason=Concern.NO_WORKER).exclude(stage=None)
    period, context = trends.asked_period(request, "hour", now)
    reading = calls.read(period, now, permissions.tenants_of(user), ["provider", "start"])
    waits, providers = waiting.by("provider", scope(user, Stage.objects.all()), pauses, now), []
    for provider in health.of_providers(user, pauses, now, reading if period == HOUR else None):
        name, offer = provider.name, pause_offer(user, pauses, Scope.PROVIDER, provider.name)
        charts = trends.of_calls(
            name, trends.intervals(reading.sums[0], period, now, name), period.edges(now)
        )
        providers.append((provider, offer, charts, waits.get(name)))
    context |= {
        "view": "providers",
        "sees_all": sees_all,
        "accounts": _accounts(request, pauses, now) if accounts.are_declared() else None,
        "providers": providers,
        "is_behind": reading.is_behind,
        "pause_table": PauseTable([pause_offer(user, pauses, *target) for target in targets]),
        "watches": bool(conf.watching().watch),
        "workers": workers,
        "worker_table": WorkerTable(workers.alive),
        "unserved": unserved.values_list("stage__handler").annotate(Count("id")).order_by("stage__handler"),
    }
    return render(request, "reconcile/providers.html", context)


def _accounts(request: HttpRequest, pauses: Pauses, now: datetime) -> dict[str, Any]:
    user, sought = request.user, request.GET.get("account", "").strip()[:200]
    found, count = (
        accounts.named(user, sought, pauses, now) if sought else accounts.troubled(user, pauses, now)
    )
    rows = [(account, pause_offer(user, pauses, Scope.ACCOUNT, account.key)) for account in found]
    return {"table": AccountTable(rows), "sought": sought, "more": max(count - len(rows), 0)}


@page(methods=("POST",))
def pause(request: HttpRequest) -> HttpResponse:
    action = choosing.asked(request, "pause", "resume")
    kind, target = request.POST.get("scope", ""), request.POST.get("target", "")
    if kind not in controls.PAUSABLE:
        raise BadRequest(_("That is not a kind of thing that can be paused."))
    if action == "resume":
        was_paused = (kind, target) in Pauses.load().rows
        controls.resume(request.user, kind, target)
        if not was_paused:
            return done(request, _("It was not paused, so nothing has changed."))
        return done(request, _("This pause is lifted."))
    controls.pause(request.user, kind, target)
    message = _("Paused. Calls that had already begun still finish.")
    definition = OperationRecord.objects.get(id=target).definition if kind == Scope.RECORD else None
    if definition and definition.generations > 1:
        return done(request, message + " " + _("This pause does not reach its grandchildren."), tone="warn")
    of_many = registry.latest(target.partition("/")[0]) if kind in (Scope.OPERATION, Scope.BATCH) else None
    if of_many and of_many.generations:
        return done(request, message + " " + _("This pause does not reach their children."), tone="warn")
    return done(request, message)


@page(methods=("GET",))
def webhooks(request: HttpRequest) -> HttpResponse:
    # An event that matched nothing has no tenant, so it could be anyone's.
    permissions.require(permissions.why_not_in(request.user, "view", None))
    rows = WebhookEvent.objects.filter(status=WebhookEvent.Status.UNMATCHED)
    shown = paging.newest(*paging.window(request, rows, indexed=True))
    context = {"view": "webhooks", "shown": shown, "table": WebhookTable(shown.rows)}
    return render(request, "reconcile/webhooks.html", context)
