"""Claiming for a provider that has `accounts`: each gets what its gate allows, and the rest is held."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import cast

from reconcile.core import registry
from reconcile.core.states import HELD_LANES
from reconcile.engine.batch import StageBatch
from reconcile.engine.capacity import breaker, held, pauses
from reconcile.engine.capacity.limits import CROWDED_RETRY, Capacity, ProviderLimits
from reconcile.engine.capacity.pauses import Pauses
from reconcile.engine.capacity.threads import Threads
from reconcile.engine.steps import ClaimedStep
from reconcile.models import AccountGate, Stage

# The end of a call releases its account's work at once. These waits cover other processes and crashes.
BUSY_WAIT = 0.5
FAILING_WAIT = 5.0
PAUSED_WAIT = 600.0

# Given stages, room, and whether it is a probe.
Claim = Callable[[list[Stage], int, bool], list[ClaimedStep]]


class AccountClaims:
    """One provider's, in one lane and one transaction."""

    def __init__(
        self,
        batch: StageBatch,
        limits: ProviderLimits,
        paused: Pauses,
        lane: str,
        claim: Claim,
        threads: Threads | None = None,
    ) -> None:
        self.batch, self.limits, self.pauses, self.lane = batch, limits, paused, lane
        self._claim, self._threads = claim, threads
        self.has_held = False  # It has moved stages aside, or changed when some are to be released.

    def from_due(self, stages: Iterable[Stage], room: int) -> list[ClaimedStep]:
        by_account: dict[str, list[Stage]] = defaultdict(list)
        for stage in stages:
            if stage.lane == self.lane and stage.is_due(self.batch.now):
                by_account[stage.gate_key].append(stage)
        self.limits.load(set(by_account))
        claimed: list[ClaimedStep] = []
        to_hold: dict[str, list[Stage]] = {}
        for key, own in by_account.items():
            if (left := room - len(claimed)) <= 0:
                break
            wanted = min(len(own), left)
            # A probe is chosen among the held stages.
            allowed = Capacity(0) if self._gate(key).opened_at else self.capacity(key, wanted)
            claimed += self._take(key, own, allowed)
            if allowed.count < wanted:
                to_hold[key] = own[allowed.count :]
        self.hold(to_hold)
        return claimed

    def hold(self, by_account: dict[str, list[Stage]]) -> None:
        self.limits.load(set(by_account), to_change=by_account)
        keys = [key for key in by_account if key not in self.limits.busy]
        met = [stage for key in keys for stage in by_account[key] if stage.is_due(self.batch.now)]
        if met:
            held.hold(self.batch, self.lane, met)
            for key in keys:
                self._ask_again(key)

    def from_held(self, provider: str, room: int) -> list[ClaimedStep]:
        """First the accounts whose time has come, and then those whose calls have just ended."""
        keys = held.keys_to_release(provider, self.lane, self.batch.time, max(room, 20))
        self.limits.load(set(keys), to_change=keys)
        keys += [key for key in self.limits.rows if key.startswith(f"{provider}/")]
        claimed: list[ClaimedStep] = []
        for key in dict.fromkeys(keys):
            gate, left = self._gate(key), room - len(claimed)
            release_at = gate.release_at(self.lane)
            if left <= 0 or key in self.limits.busy or release_at is None or release_at > self.batch.time:
                continue
            allowed = self.capacity(key, left)
            if allowed.count:
                step = breaker.probe_step(gate) if allowed.probe else ""
                claimed += self._take(
                    key, held.release(self.batch, gate, self.lane, allowed.count, step), allowed
                )
            if allowed.count and not self._has_held_work(gate):
                self._release_at(gate, None)
            else:
                self._ask_again(key)
        return claimed

    def capacity(self, key: str, wanted: int) -> Capacity:
        gate = self._gate(key)
        # The pause is read again under the gate's lock, or one that has just ended could hold the work.
        if self.pauses.of_account(key) and pauses.is_paused(pauses.Scope.ACCOUNT, key):
            return Capacity(0, PAUSED_WAIT)
        room = min(wanted, self._threads.room_for(key, bool(gate.failures))) if self._threads else wanted
        if not room and gate.closed_until <= self.batch.time:
            return Capacity(0, FAILING_WAIT if gate.failures else BUSY_WAIT)
        return self.limits.capacity(key, room, self.batch.time, self._freed(key))

    def _has_held_work(self, gate: AccountGate) -> bool:
        """The database does not yet show a stage that this batch has both made due and held."""
        lane = HELD_LANES[self.lane]
        is_unwritten = any(
            own.lane == lane and own.gate_key == gate.key for own in self.batch.changed_stages()
        )
        return is_unwritten or held.has_any(gate, self.lane)

    def _freed(self, key: str) -> int:
        """Leases that the batch has ended, less those that it has begun. It has written neither."""
        gate = self._gate(key)
        if not (registry.providers[gate.provider].concurrency or gate.ramp):
            return 0
        own = [change for change in self.batch.changes.values() if change.stage.gate_key == key]
        return sum(change.was_leased - bool(change.stage.leased_until) for change in own)

    def _take(self, key: str, stages: list[Stage], allowed: Capacity) -> list[ClaimedStep]:
        claimed = self._claim(stages[: allowed.count], allowed.count, allowed.probe) if allowed.count else []
        for step in claimed:
            step.account_is_failing = bool(self._gate(key).failures)
        if self._threads:
            self._threads.add(claimed)
        return claimed

    def _ask_again(self, key: str) -> None:
        allowed = self.capacity(key, 1)
        wait = 0 if allowed.count else BUSY_WAIT if allowed.again_in == CROWDED_RETRY else allowed.again_in
        self._release_at(self._gate(key), self.batch.time + wait)

    def _release_at(self, gate: AccountGate, time: float | None) -> None:
        gate.set_release(self.lane, time)
        self.limits.change(gate, self.batch.time)
        self.has_held = True

    def _gate(self, key: str) -> AccountGate:
        return cast(AccountGate, self.limits.rows[key])
