"""Doubt that the engine has yet to record: a lease that has run out, or a send that a restore forgot."""

from datetime import datetime

from django.db.models import Q, QuerySet

from reconcile.core.states import State
from reconcile.engine.capacity.pauses import Pauses, Scope
from reconcile.models import Stage


def shown_state(stage: Stage, pauses: Pauses, now: datetime) -> str:
    """Unknown where there is such doubt, and otherwise the stored state."""
    is_lost = stage.state == State.SENDING and is_late(stage, now)
    return State.UNKNOWN if is_lost or pauses.may_have_forgotten(stage, now) else stage.state


def ids_shown_as_unknown(stages: QuerySet[Stage], pauses: Pauses, now: datetime) -> list[int]:
    """Of those whose stored state says otherwise."""
    suspect = Q(state=State.SENDING, leased_until__lte=now)
    if follows_a_restore(pauses):
        suspect |= Q(state__in=[State.WAITING, State.READY])
    found = stages.filter(suspect).select_related("operation__parent")
    return [stage.id for stage in found if shown_state(stage, pauses, now) != stage.state]


def follows_a_restore(pauses: Pauses) -> bool:
    return pauses.hold_all_calls or (Scope.LOOK_FIRST, "") in pauses.rows


def may_have_been_redone(stage: Stage, pauses: Pauses) -> bool:
    """In the time that a restore lost."""
    is_redoable = stage.state in (State.FAILED, State.MISSING) and stage.concern
    return bool(is_redoable and stage.provider) and pauses.awaits_restore(stage)


def is_late(stage: Stage, now: datetime) -> bool:
    """Its lease has run out, and no sweep has seen that yet."""
    return stage.leased_until is not None and stage.leased_until <= now
