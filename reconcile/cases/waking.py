"""An earlier release stops asking about a stage once it has a case. This has such stages decided again."""

from django.db import transaction
from django.db.models import Q, QuerySet

from reconcile.cases import locks
from reconcile.core import registry
from reconcile.core.facts import FORMAT
from reconcile.core.states import State
from reconcile.db import clock
from reconcile.engine.situations import situation_of
from reconcile.models import Stage
from reconcile.models.cases import Case
from reconcile.proposals import preview

CHUNK = 200
EVERY = 3600.0


def _asleep() -> QuerySet[Case]:
    """A worker of that release may also take a poll of ours and plan no next one, leaving the format."""
    polled = [name for name, stage in registry.handlers.items() if stage.policy.has_lookup]
    never_decided = Q(stage__format__lt=FORMAT, stage__handler__in=list(registry.handlers))
    unpolled = Q(stage__format=FORMAT, stage__handler__in=polled, stage__state=State.UNKNOWN)
    return Case.objects.open().filter(
        never_decided | unpolled, stage__due_at=None, stage__review_at=None, stage__leased_until=None
    )


@transaction.atomic
def _wake(case_ids: list[int]) -> None:
    held = locks.ids_of(locks.free_cases(Case.objects.filter(id__in=case_ids)))
    found = Stage.objects.filter(id__in=_asleep().filter(id__in=held).values("stage_id"))
    stages = list(found.select_related("operation"))
    siblings, time = preview.siblings_of(stages), clock.time_now()
    due = [
        stage.id
        for stage in stages
        if stage.format < FORMAT or situation_of(stage, siblings[stage.operation_id], time).next_poll
    ]
    Stage.objects.filter(id__in=due).update(review_at=clock.as_datetime(time))


class Waker:
    """The sweep's task: a pass when the worker starts and then every hour, one chunk for each turn."""

    __name__ = "wake_stages"

    def __init__(self) -> None:
        self._ended: float | None = None
        self._after = 0

    def __call__(self) -> bool:
        if self._ended is not None and 0 <= clock.ticks() - self._ended < EVERY:
            return False
        ids = list(_asleep().filter(id__gt=self._after).order_by("id").values_list("id", flat=True)[:CHUNK])
        more = len(ids) == CHUNK
        self._after, self._ended = (ids[-1], None) if more else (0, clock.ticks())
        if ids:
            _wake(ids)
        return more
