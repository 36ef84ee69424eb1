"""One operation is one thing to deal with. Its stages' open cases share an owner, a team and a deadline."""

from collections.abc import Iterable, Iterator
from typing import Any

from django.db import transaction
from django.db.models import Count, QuerySet

from reconcile.cases import locks
from reconcile.db.updates import save_alike
from reconcile.models.cases import Case

CHUNK = 500
_SHARED = ("team", "owner_id", "routing", "deadline", "acknowledged_at", "snoozed_until", "escalated_at")


def work_of(case: Case) -> int:
    """The same for the cases of one operation's stages, and different for each finding."""
    return case.operation_id if case.stage_id and case.operation_id else -case.id


def grouped(cases: Iterable[Case]) -> dict[int, list[Case]]:
    groups: dict[int, list[Case]] = {}
    for case in cases:
        groups.setdefault(work_of(case), []).append(case)
    return groups


def of(cases: Iterable[Case]) -> QuerySet[Case]:
    """The open cases of the same operations' stages. Those given are among them once they are saved."""
    operation_ids = {case.operation_id for case in cases if case.stage_id}
    return Case.objects.open().exclude(stage=None).filter(operation_id__in=operation_ids).order_by("id")


def unite(cases: Iterable[Case]) -> None:
    """Make each operation's cases alike. Their operations must be locked."""
    changed = []
    for group in grouped(cases).values():
        shared = _agreed(group)
        for case in group:
            if any(getattr(case, name) != value for name, value in shared.items()):
                vars(case).update(shared)
                changed.append(case)
    save_alike(changed, _SHARED)


def _agreed(group: list[Case]) -> dict[str, Any]:
    """A person's choice of owner wins. A stage that nobody has seen yet makes the whole case new again."""
    first = min(group, key=lambda case: (case.owner_id is None, case.routing != Case.Routing.PERSON, case.id))
    snoozes = [case.snoozed_until for case in group if case.snoozed_until]
    return {
        **{name: getattr(first, name) for name in ("team", "owner_id", "routing")},
        "deadline": min(case.deadline for case in group),
        "acknowledged_at": first.acknowledged_at if all(case.acknowledged_at for case in group) else None,
        "snoozed_until": min(snoozes) if len(snoozes) == len(group) else None,
        "escalated_at": max((case.escalated_at for case in group if case.escalated_at), default=None),
    }


def unite_all() -> Iterator[None]:
    """The sweep's task, one chunk in each turn. Older releases gave each stage's case its own owner."""
    by_operation = Case.objects.open().exclude(stage=None).values("operation_id").annotate(count=Count("id"))
    ids = list(by_operation.filter(count__gt=1).values_list("operation_id", flat=True))
    for start in range(0, len(ids), CHUNK):
        if start:
            yield
        with transaction.atomic():
            unite(locks.free_cases(Case.objects.open().filter(operation_id__in=ids[start : start + CHUNK])))
