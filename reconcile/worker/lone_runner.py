"""Taking the steps of suspects, one at a time, with nothing else in the process."""

from collections.abc import Callable
from functools import partial

from reconcile.db import clock
from reconcile.engine import claims
from reconcile.engine.steps import ClaimedStep
from reconcile.engine.suspects import PASS_AGAIN_AFTER, Suspects
from reconcile.worker import quarantine
from reconcile.worker.runner import Runner
from reconcile.worker.schedule import SHORT_WAIT


class LoneRunner(Runner):
    def __init__(
        self, lane: str, suspects: Suspects, before_call: Callable[[float], None] | None = None
    ) -> None:
        """`before_call` is told for how many seconds each call may run."""
        super().__init__(lane)
        self.has_run_dry = False
        self._source, self._before_call = suspects, before_call
        self._stage_id: int | None = None
        self._since = clock.ticks()  # When it took that stage, or last had one.
        self._ask_again_in = 0.0

    def _has_hung_threads(self) -> bool:
        return super()._has_hung_threads() or bool(self._in_flight.hung)  # The next would not be alone.

    def _is_idle(self) -> bool:
        return not (self._is_busy() or self._stage_id or self._source.are_waiting())

    def _time_to_wait(self, stopping: bool) -> float:
        return super()._time_to_wait(True) if stopping or self._is_busy() else self._ask_again_in

    def _commit(self, stopping: bool) -> list[ClaimedStep]:
        super()._commit(stopping=True)  # That records results, and claims nothing.
        self._ask_again_in = 0
        if stopping or self._is_busy():
            self._since = clock.ticks()
            return []
        if self._stage_id is None:
            self._stage_id = self._source.take()
            if self._stage_id is None:
                self.has_run_dry = clock.ticks() - self._since > PASS_AGAIN_AFTER
                self._ask_again_in = SHORT_WAIT
                return []
            self._since = clock.ticks()
        return self._claim(self._stage_id)

    def _claim(self, stage_id: int) -> list[ClaimedStep]:
        claimed = quarantine.alone(stage_id, partial(claims.claim_stage, stage_id))
        if isinstance(claimed, ClaimedStep):
            self._stage_id = None
            if self._before_call:
                self._before_call(claimed.deadline - clock.ticks())
            return [claimed]
        if claimed is not None and clock.ticks() + claimed < self._since + PASS_AGAIN_AFTER:
            self._ask_again_in = max(claimed, SHORT_WAIT)  # A limit holds it back, briefly.
        else:
            self._stage_id = None
        return []
