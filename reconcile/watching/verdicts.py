"""Whether the runs of one job call for a person. Pure."""

from collections.abc import Sequence

from reconcile.core.attempt_logs import AttemptLog
from reconcile.core.watched import Ending
from reconcile.models.watching import Run

RETRY_GRACE = 3600.0  # A retry that is this late is taken not to be coming.


def needs_a_person(runs: Sequence[Run], safe_to_repeat: bool, now: float) -> bool:
    """`runs` have ended, and are oldest first."""
    may_repeat = safe_to_repeat or runs[-1].protected
    if not may_repeat and (runs[-1].succeeded_before or any(map(_may_have_acted, runs[:-1]))):
        return True
    if has_succeeded(runs):
        return False
    if any(run.ending != Ending.RAISED and not run.has_own_operation for run in runs):
        return True
    if runs[-1].has_own_operation:
        return False
    keeps_failing = runs[-1].patience is not None and len(runs) >= runs[-1].patience
    return keeps_failing or retry_by(runs[-1]) <= now


def has_succeeded(runs: Sequence[Run]) -> bool:
    return any(run.ending == Ending.SUCCEEDED for run in runs)


def retry_by(run: Run) -> float:
    """When its queue should have run it again, or 0 if it will not."""
    return 0 if run.retry_in is None else run.seen_at + run.retry_in + RETRY_GRACE


def is_left_to_its_operation(run: Run) -> bool:
    """Nothing of it need be remembered, however often its queue repeats it."""
    return run.has_own_operation and not _may_have_acted(run)


def kept_until(run: Run) -> float:
    """A success is kept for a moment where a second delivery may follow it."""
    return run.seen_at + run.retry_in if run.ending == Ending.SUCCEEDED and run.retry_in else 0


def _may_have_acted(run: Run) -> bool:
    ended_unclearly = run.ending != Ending.RAISED and not run.has_own_operation
    return ended_unclearly or AttemptLog.load(run.log).may_have_effect
