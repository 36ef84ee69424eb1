"""Sharing one provider's threads among its accounts, so that slow calls to some leave room for the rest."""

from collections import Counter
from collections.abc import Iterable

from reconcile.engine.steps import ClaimedStep

MOST_WHILE_FAILING = 2


class Threads:
    """An account gets up to a quarter of what the others leave. Failing accounts share a quarter of all."""

    def __init__(
        self, total: int, running: Iterable[ClaimedStep] = (), on_loop: "Threads | None" = None
    ) -> None:
        """`on_loop` shares out the places for async calls in the same way."""
        self._total, self._failing = total, 0
        self._on_loop: Threads | None = None
        self._used: Counter[str] = Counter()
        self.add(running)
        self._on_loop = on_loop

    def add(self, steps: Iterable[ClaimedStep]) -> None:
        for claimed in steps:
            self._used[claimed.gate_key] += 1
            self._failing += claimed.account_is_failing
            if self._on_loop and claimed.runs_on_loop:
                self._on_loop.add([claimed])

    def room_for(self, key: str, failing: bool) -> int:
        own = self._used[key]
        room = max((self._total - self._used.total() + own) // 4, 1) - own
        if failing:
            room = min(room, MOST_WHILE_FAILING - own, max(self._total // 4, 1) - self._failing)
        return max(min(room, self._on_loop.room_for(key, failing)) if self._on_loop else room, 0)
