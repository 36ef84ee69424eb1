"""After an upgrade, restarts the lookups of stages with open cases, which older releases stopped."""

from collections.abc import Iterator

from django.db.models import Q, QuerySet

from reconcile.cases import locks
from reconcile.core import registry
from reconcile.core.facts import FORMAT
from reconcile.core.states import State
from reconcile.engine.batch import locked_batch
from reconcile.models import Stage
from reconcile.models.cases import Case

CHUNK = 200


def _asleep() -> QuerySet[Case]:
    """Stages of today's format count too: an old worker may make one's lookup, and plan no next one."""
    polled = [name for name, stage in registry.handlers.items() if stage.policy.has_lookup]
    never_decided = Q(stage__format__lt=FORMAT, stage__handler__in=list(registry.handlers))
    unpolled = Q(stage__format=FORMAT, stage__handler__in=polled, stage__state=State.UNKNOWN)
    return Case.objects.open().filter(
        never_decided | unpolled, stage__due_at=None, stage__review_at=None, stage__leased_until=None
    )


def _wake(case_ids: list[int]) -> None:
    with locked_batch() as batch:
        held = locks.ids_of(locks.free_cases(Case.objects.filter(id__in=case_ids)))
        stages = batch.lock_stages(_asleep().filter(id__in=held).values_list("stage_id", flat=True))
        due = [stage.id for stage in stages if stage.format < FORMAT or batch.situation(stage).next_poll]
        Stage.objects.filter(id__in=due).update(review_at=batch.now)


def wake_all() -> Iterator[None]:
    """The sweep's task, one chunk in each turn."""
    ids = list(_asleep().order_by("id").values_list("id", flat=True))
    for start in range(0, len(ids), CHUNK):
        if start:
            yield
        _wake(ids[start : start + CHUNK])
