"""Providers, pauses, workers, and webhooks that matched nothing."""

from dataclasses import dataclass

from django.core.exceptions import BadRequest
from django.db.models import Count
from django.http import HttpRequest, HttpResponse
from django.utils.translation import gettext as _

from reconcile.access import permissions
from reconcile.access.permissions import User, scope
from reconcile.cases import controls
from reconcile.console import health
from reconcile.console.lists import choosing, paging
from reconcile.console.lists.filters import operation_names
from reconcile.console.web.pages import done, page, render
from reconcile.core import registry
from reconcile.core.states import Concern
from reconcile.db import clock
from reconcile.engine.capacity.pauses import Pauses, Scope
from reconcile.models import Pause
from reconcile.models.cases import Case
from reconcile.models.webhooks import WebhookEvent

PAUSABLE = (Scope.PROVIDER, Scope.OPERATION, Scope.BATCH, Scope.RECORD)


@dataclass
class PauseOffer:
    """Resume if it is paused, and otherwise pause."""

    scope: str
    target: str
    pause: Pause | None
    why: str


def pause_offer(user: User, pauses: Pauses, kind: str, target: str) -> PauseOffer:
    pause = pauses.rows.get((kind, target))
    return PauseOffer(
        kind,
        target,
        pause,
        (controls.why_not_resume if pause else controls.why_not_pause)(user, kind, target),
    )


@page(methods=("GET",))
def index(request: HttpRequest) -> HttpResponse:
    user, now, pauses = request.user, clock.now(), Pauses.load()
    names = {
        *filter(health.is_the_hosts, operation_names()),
        *(target for kind, target in pauses.rows if kind == Scope.OPERATION),
    }
    # A batch's name or an operation's id may be another tenant's. Those pauses are on their own pages too.
    narrow = [
        key for key in pauses.rows if key[0] in (Scope.BATCH, Scope.RECORD) and permissions.sees(user, None)
    ]
    unserved = scope(user, Case.objects.open()).filter(reason=Concern.NO_WORKER).exclude(stage=None)
    context = {
        "view": "providers",
        "sees_all": permissions.sees(user, None),
        "providers": [
            (each, pause_offer(user, pauses, Scope.PROVIDER, each.name))
            for each in health.of_providers(user, pauses, now)
        ],
        "operations": [
            (registry.latest(name), pause_offer(user, pauses, Scope.OPERATION, name))
            for name in sorted(names)
        ],
        "others": [pause_offer(user, pauses, *key) for key in narrow[:100]],
        "restore": pauses.rows.get((Scope.RESTORE, "")),
        "workers": health.of_workers(now),
        "unserved": unserved.values_list("stage__handler").annotate(Count("id")).order_by("stage__handler"),
    }
    return render(request, "reconcile/providers.html", context)


@page(methods=("POST",))
def pause(request: HttpRequest) -> HttpResponse:
    action = choosing.asked(request, "pause", "resume")
    kind, target = request.POST.get("scope", ""), request.POST.get("target", "")
    if kind not in PAUSABLE:
        raise BadRequest(_("Only a provider, an operation, a batch or one piece of work can be paused."))
    if action == "resume":
        controls.resume(request.user, kind, target)
        return done(request, _("Resumed. Waiting work goes on, within the provider’s limits."))
    controls.pause(request.user, kind, target)
    return done(request, _("Paused. Calls that had already begun still finish."))


@page(methods=("GET",))
def webhooks(request: HttpRequest) -> HttpResponse:
    # An event that matched nothing has no tenant, so it could be anyone's.
    permissions.require(permissions.why_not_in(request.user, "view", None))
    rows = WebhookEvent.objects.filter(status=WebhookEvent.Status.UNMATCHED)
    shown = paging.newest(*paging.window(request, rows, indexed=True))
    return render(request, "reconcile/webhooks.html", {"view": "webhooks", "shown": shown})
