"""What is different about a watched job: its own queue runs it, and nothing promises what it does. Pure."""

from enum import StrEnum

from reconcile.core.facts import DOUBTFUL, AttemptResult, PossibleSend
from reconcile.core.situation import Situation

VERSION = 0  # Of a watched job's operation. No declared operation can have it.
STAGE = "run"


class Ending(StrEnum):
    SUCCEEDED = "succeeded"
    RAISED = "raised"
    TIMED_OUT = "timed_out"
    LOST = "lost"  # Its process died, or fell silent.


def is_queued(stage: Situation) -> bool:
    """An approved rerun is on its queue, and its result is not yet overdue."""
    facts = stage.facts
    return len(facts.sends) in facts.awaiting_runs and stage.now < facts.queued_until


def may_have_run_twice(stage: Situation) -> bool:
    """Its queue delivered it again after a run that may have had an effect, and nobody has ruled since."""
    facts = stage.facts
    runs = sorted((facts.sends[number - 1] for number in facts.runs.values()), key=lambda run: run.at)
    if stage.safe_to_repeat or not runs or facts.ruled_done_at >= runs[-1].at:
        return False
    if facts.ruled_done_at or sum(run.verdict == AttemptResult.EFFECT for run in runs) > 1:
        return True
    # Whoever approved a rerun accepted the risk of the rounds before it.
    *earlier, _latest = [run for run in runs if run.round == facts.round] or runs[-1:]
    return any(_may_have_acted(stage, run) for run in earlier)


def _may_have_acted(stage: Situation, run: PossibleSend) -> bool:
    return run.verdict == AttemptResult.EFFECT or (run.verdict in DOUBTFUL and not stage.ruled_absent(run))
