"""An earlier release stops asking about a stage once it has a case. This has such stages decided again."""

from collections.abc import Iterator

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


def wake_all() -> Iterator[None]:
    """The sweep's task, one chunk in each turn."""
    ids = list(_asleep().order_by("id").values_list("id", flat=True))
    for start in range(0, len(ids), CHUNK):
        if start:
            yield
        _wake(ids[start : start + CHUNK])
