"""The order in which an abandoned operation is undone. It reads the operation's stages, and makes no query.

An undo is an ordinary stage, whose row is made when its turn comes.
"""

from collections.abc import Iterator

from reconcile.core import states
from reconcile.core.definitions.stages import UNDO
from reconcile.core.situation import Undoing
from reconcile.core.states import OF_OUR_SET_UP, Children, Concern, State, Status
from reconcile.models import Stage

Siblings = dict[str, Stage]  # All the stages of one operation, by name.


def forward(siblings: Siblings) -> list[Stage]:
    return [stage for stage in siblings.values() if not stage.facts.undoes]


def undo_of(stage: Stage, siblings: Siblings) -> Stage | None:
    found = siblings.get(UNDO + stage.name)
    return found if found and found.facts.undoes else None


def undoing(stage: Stage, siblings: Siblings) -> Undoing:
    undo = undo_of(stage, siblings)
    return Undoing(has_undo(stage), may_stay(stage), was_sent=bool(undo and undo.facts.sends))


def has_undo(stage: Stage) -> bool:
    definition = stage.definition
    if definition and definition.child:  # With no children here, a person has ruled that other code did it.
        return bool(stage.facts.children)
    return definition is not None and definition.undo_stage is not None


def may_stay(stage: Stage) -> bool:
    return stage.definition is not None and not stage.definition.must_be_undone


def is_due(stage: Stage, siblings: Siblings) -> bool:
    """Whether its undo may be sent now."""
    if stage.facts.children:
        is_needed = stage.facts.holds_children
    else:
        is_sure = _is_quiet(stage) and _doubt(stage) in ("", Concern.NOT_UNDONE)
        # Its undo would move the amount that was asked for, which is not what the provider has.
        is_needed = stage.state == State.DONE and is_sure and not was_done_wrongly(stage)
    return is_needed and has_undo(stage) and not must_wait(stage, siblings)


def was_done_wrongly(stage: Stage) -> bool:
    return stage.amount is not None and stage.reference in stage.facts.mismatched


def must_wait(stage: Stage, siblings: Siblings) -> bool:
    return stage.operation.undo_waits or any(in_the_way(stage, siblings))


def is_called_off(stage: Stage, siblings: Siblings) -> bool:
    """Whether only news or a ruling could make its undo due."""
    if stage.state in (State.CANCELLED, State.FAILED) and not stage.facts.children:
        return True
    return any(
        other.concern == Concern.NOT_UNDONE or other.facts.children in (Children.STOPPED, Children.PARTIAL)
        for other in in_the_way(stage, siblings)
    )


def in_the_way(stage: Stage, siblings: Siblings) -> Iterator[Stage]:
    """Stages declared after it go first. One beside it that has no undo must have had no effect."""
    earlier = _ancestors(stage, siblings)
    for other in forward(siblings):
        comes_first = other.position > stage.position or not (other.name in earlier or has_undo(other))
        if other is not stage and comes_first and not is_clear(other, siblings):
            yield other


def _ancestors(stage: Stage, siblings: Siblings) -> set[str]:
    names = set(stage.after.split())
    for other in reversed(siblings.values()):
        if other.name in names:
            names.update(other.after.split())
    return names


def is_clear(stage: Stage, siblings: Siblings) -> bool:
    """Nothing of it that matters stands or is in doubt."""
    if stage.facts.children:
        return stage.facts.children == Children.UNDONE
    if may_stay(stage):
        return True
    if not _is_quiet(stage) or _doubt(stage) not in ("", Concern.REVERSED):
        return False
    undo = undo_of(stage, siblings)
    if stage.state == State.DONE:
        return undo is not None and undo.state == State.DONE and not _doubt(undo)
    return stage.state in (State.CANCELLED, State.FAILED)


def _is_quiet(stage: Stage) -> bool:
    """No lookup that could change its state is due or running."""
    return not stage.step and not stage.leased_until


def _doubt(stage: Stage) -> str:
    """Its concern, unless that says nothing of its effect. A changed account does: it stops lookups."""
    is_idle = stage.concern in OF_OUR_SET_UP and stage.concern != Concern.ACCOUNT_CHANGED
    return "" if is_idle else stage.concern


def status_of(siblings: Siblings) -> Status:
    status = states.status_of(stage.state for stage in siblings.values())
    if status not in states.SETTLED_STATUSES:
        return status
    left = [stage for stage in forward(siblings) if not is_clear(stage, siblings)]
    if not left:
        return Status.UNDONE
    if not all(map(_is_quiet, left)):
        return Status.PENDING
    return Status.FAILED if status == Status.FAILED else Status.CANCELLED
