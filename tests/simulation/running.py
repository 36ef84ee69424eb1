"""Running histories one after another in this process, each from the same empty database."""

import gc
import logging
import traceback
from collections import Counter
from dataclasses import dataclass
from json import JSONDecodeError

import httpx

from operations.refund.books import NoRoom
from reconcile import logs
from reconcile.core import registry
from reconcile.engine import batch, on_change, unended_sends
from reconcile.engine.capacity import depth
from reconcile.errors import Cancelled
from reconcile.providers.reading import UnreadableReply
from reconcile.restores import detection
from reconcile.worker import perform
from reconcile.worker.call_guard import HeldBack
from tests.simulation import people
from tests.simulation.bugs import Bug
from tests.simulation.database import Cut, Database, Killed
from tests.simulation.history import History
from tests.simulation.judge import Violation

EXPECTED = (Killed, Cut, HeldBack, Cancelled, httpx.HTTPError, UnreadableReply, JSONDecodeError)


@dataclass
class Ending:
    seed: int
    failure: str
    kind: str
    story: list
    seen: Counter


def refuse_transition(stage, decision, *_):
    raise AssertionError(f"Stage {stage.id} may not go from {stage.state} to {decision.state}.")


class Simulation:
    def __init__(self, invariants):
        self.invariants = invariants
        logging.disable(logging.CRITICAL)
        self.database = Database()
        self.users = people.hire()
        detection.check()
        self._empty = self.database.rows()
        self._history = None
        gc.freeze()
        # The engine survives any error by logging it or calling the outcome unknown. Here each one counts.
        logs.failure = lambda name, error, **_: self._caught(error)
        perform._explain = on_change.describe_error = self._caught
        batch.not_allowed = refuse_transition

    def _caught(self, error):
        if isinstance(error, Violation):  # From a step that was taken while this call stalled.
            self._history.failure = self._history.failure or str(error)
        elif "past its deadline" in str(error):  # A local stage whose worker was paused. It is undone.
            self._history.saw("local stage undone")
        elif isinstance(error, NoRoom):  # The refund's way of asking for a case.
            self._history.saw("hook failed")
        elif not isinstance(error, (*EXPECTED, Bug)):
            self._history.failure = self._history.failure or self._describe(error)
        return type(error).__name__

    def _describe(self, error):
        if isinstance(error, Violation):
            return str(error)
        self._history.story += traceback.format_exception(error)[-6:]
        return f"{type(error).__name__}: {error}"

    def run(self, seed):
        self.database.reset(self._empty)
        depth._counted.clear()
        unended_sends.calls.clear()
        with registry.scratch():
            registry.handlers.clear()  # The shipped operations would only make each query longer.
            history = self._history = History(seed, self.database, self.users, self.invariants)
            try:
                history.run()
            except (Violation, Exception) as error:
                history.failure = history.failure or self._describe(error)
        return Ending(seed, history.failure, history.kind, history.story, history.seen)
