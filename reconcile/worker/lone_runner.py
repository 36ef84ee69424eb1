"""Taking the steps of suspects, one at a time, with nothing else in the process."""

from collections.abc import Callable
from functools import partial

from reconcile.db import clock
from reconcile.engine import claims
from reconcile.engine.steps import ClaimedStep
from reconcile.engine.suspects import PASS_AGAIN_AFTER, Suspects
from reconcile.worker import quarantine
from reconcile.worker.runner import CONTENDED, Runner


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

    def _is_worn_out(self) -> bool:
        return super()._is_worn_out() or bool(self._jobs.hung)  # It would no longer be alone.

    def _is_idle(self) -> bool:
        return not (self._is_busy() or self._stage_id or self._source.are_waiting())

    def _step(self, stopping: bool) -> float:
        wait = super()._step(stopping=True)  # It records results, and claims nothing.
        if stopping or self._is_busy():
            self._since = clock.ticks()
            return wait
        if self._stage_id is None:
            self._stage_id = self._source.take()
            if self._stage_id is None:
                self.has_run_dry = clock.ticks() - self._since > PASS_AGAIN_AFTER
                return CONTENDED
            self._since = clock.ticks()
        return self._try(self._stage_id)

    def _try(self, stage_id: int) -> float:
        claimed = quarantine.alone(stage_id, partial(claims.claim_stage, stage_id))
        if isinstance(claimed, ClaimedStep):
            if self._before_call:
                self._before_call(claimed.deadline - clock.ticks())
            self._begin([claimed])
        elif claimed is not None and clock.ticks() + claimed < self._since + PASS_AGAIN_AFTER:
            return max(claimed, CONTENDED)  # A limit holds it back, briefly.
        self._stage_id = None
        return 0
