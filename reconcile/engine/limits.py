"""Each provider's rate limit, concurrency limit, Retry-After and breaker, shared through its `Gate` row."""

import logging
import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache, partial

from django.db import transaction

from reconcile import conf, logs, registry
from reconcile.definitions import Provider
from reconcile.engine import clock, rows, wake
from reconcile.engine.jobs import Result
from reconcile.models import Gate, Stage
from reconcile.quantities import Rate
from reconcile.states import Lane

# Permits are spaced as if the period were this much longer, so that a request which leaves a little late
# cannot crowd the next window. One that is later than LATE gives its permit up and takes another.
SLACK = 0.1
LATE = 0.06

# How far ahead permits are handed out. Bulk stays close, so that interactive work never queues behind it.
HORIZON = {Lane.BULK.value: 0.04}
DEFAULT_HORIZON = 0.1

RAMP_DONE = 64
COOLDOWN_GROWTH = 12  # The longest wait between probes, in cooldowns.
CROWDED_RETRY = 0.05

_COLUMNS = [field.name for field in Gate._meta.fields if not field.primary_key]


@cache
def _parsed(rate: str) -> Rate:
    return Rate.parse(rate, "BULK_RATE")


def spacing(provider: Provider) -> float:
    return (provider.rate.period + SLACK) / provider.rate.count if provider.rate else 0


def bulk_spacing(provider: Provider) -> float:
    if provider.rate:
        return spacing(provider) / (1 - provider.reserve)
    pace = conf.options().bulk_rate
    return _parsed(pace).period / _parsed(pace).count if pace else 0


def is_paced(provider: Provider, lane: str) -> bool:
    return bool(provider.rate or (lane == Lane.BULK and bulk_spacing(provider)))


@dataclass
class Allowance:
    count: int
    again_in: float = 0  # When it is worth asking again, if the provider's limits gave less than was asked.
    probe: bool = False


class Gates:
    """The gates that one transaction uses. A healthy provider with no limits costs no lock."""

    def __init__(
        self,
        names: Iterable[str],
        lane: str,
        results: Iterable[Result],
        *,
        wait: bool,
        all_well: bool = False,
        turn: float = 0,
    ) -> None:
        """`all_well` says that no gate has a failure, a hold or a ramp, which can save reading them.

        `turn` is how long such transactions have lately taken. On a slow machine permits are set that much
        further ahead, or they would be stale by the commit.
        """
        self.lane = lane
        self._lead = max(1.5 * turn - LATE / 2, 0)
        self._horizon = HORIZON.get(lane, DEFAULT_HORIZON) + 2 * turn
        wanted = {name for name in names if name}
        troubled = {
            each.job.definition.provider_name for each in results if each.healthy is False or each.hold
        }
        contested = {
            name for name in wanted if name in troubled or self._is_limited(registry.providers[name])
        }
        self.rows = {} if all_well and not contested else {gate.provider: gate for gate in self._read(wanted)}
        contested |= {
            name for name, gate in self.rows.items() if gate.failures or gate.opened_at or gate.ramp
        }
        if missing := contested - self.rows.keys():
            Gate.objects.bulk_create([Gate(name) for name in sorted(missing)], ignore_conflicts=True)
        locked = {gate.provider: gate for gate in self._read(contested, rows.locking("g", wait))}
        self.busy = contested - locked.keys()  # Another transaction has them.
        self.rows = {name: self.rows.get(name) or Gate(name) for name in wanted} | locked
        self._changed: set[str] = set()

    @staticmethod
    def _read(names: set[str], lock: str = "") -> Iterable[Gate]:
        ordered = sorted(names)
        sql = f"SELECT * FROM reconcile_gate g WHERE provider IN ({rows.marks(ordered)}) ORDER BY provider"
        return rows.select(Gate, sql + lock, ordered) if names else ()

    def _is_limited(self, provider: Provider) -> bool:
        return bool(provider.concurrency) or is_paced(provider, self.lane)

    def allowance(self, provider: Provider | None, room: int, time: float, freed: int = 0) -> Allowance:
        """How many calls may begin. `freed` is leases that this transaction has ended but not yet written."""
        if provider is None:
            return Allowance(room)
        if provider.name in self.busy:
            return Allowance(0, 0.005)
        gate = self.rows[provider.name]
        if (closed_until := max(gate.hold_until, gate.probe_at if gate.opened_at else 0)) > time:
            # A probe in flight elsewhere may close the breaker sooner.
            return Allowance(0, min(closed_until - time, conf.options().poll_interval))
        allowed = Allowance(1, CROWDED_RETRY, probe=True) if gate.opened_at else Allowance(room)
        if limit := self._concurrency(provider, gate):
            leased = Stage.objects.filter(provider=provider.name, leased_until__isnull=False).count() - freed
            if limit - leased < allowed.count:
                allowed.count, allowed.again_in = max(limit - leased, 0), CROWDED_RETRY
        if is_paced(provider, self.lane):
            horizon, first = self._lead + self._horizon, self._next_slot(gate, time + self._lead)
            gap = bulk_spacing(provider) if self.lane == Lane.BULK else spacing(provider)
            slots = max(math.floor((time + horizon - first) / gap) + 1, 0)
            if slots < allowed.count:
                allowed.count, allowed.again_in = (
                    slots,
                    max(first + slots * gap - horizon * 0.7 - time, 0.002),
                )
        return allowed

    def _concurrency(self, provider: Provider, gate: Gate) -> int:
        limit = provider.concurrency or 0
        if limit and self.lane == Lane.BULK:
            limit = max(math.floor(limit * (1 - provider.reserve)), 1)
        return min(limit, gate.ramp) if limit and gate.ramp else limit or gate.ramp

    def _next_slot(self, gate: Gate, time: float) -> float:
        return max(
            time, gate.hold_until, gate.next_slot, gate.next_bulk_slot if self.lane == Lane.BULK else 0
        )

    def take(self, provider: Provider | None, time: float, deadline: float = 0) -> float:
        """Take one permit, and return the time from which it may be used."""
        if provider is None:
            return time
        gate = self.rows[provider.name]
        paced = is_paced(provider, self.lane)
        slot = self._next_slot(gate, time + self._lead * paced)
        if paced:
            if provider.rate:
                gate.next_slot = slot + spacing(provider)
            if self.lane == Lane.BULK:
                gate.next_bulk_slot = slot + bulk_spacing(provider)
            self._changed.add(provider.name)
        if gate.opened_at and deadline:
            gate.probe_at, gate.probes = slot + deadline + conf.options().lease_grace, gate.probes + 1
            self._changed.add(provider.name)
        return slot

    def give_back(self, provider: Provider, slot: float) -> None:
        """Undo a permit that was not used, if nobody has taken a later one."""
        gate = self.rows[provider.name]
        if gate.next_slot < slot + 1.5 * spacing(provider):
            gate.next_slot = min(gate.next_slot, slot)
        if self.lane == Lane.BULK and gate.next_bulk_slot < slot + 1.5 * bulk_spacing(provider):
            gate.next_bulk_slot = min(gate.next_bulk_slot, slot)

    def observe(self, result: Result, time: float) -> bool:
        """Count a call for or against its provider. False if the gate is busy: offer it again."""
        provider = result.job.definition.provider
        if provider is None:
            return True
        if provider.name in self.busy:
            return False
        gate = self.rows[provider.name]
        before = (gate.hold_until, gate.failures, gate.opened_at, gate.probe_at, gate.ramp)
        if result.hold:
            gate.hold_until = max(gate.hold_until, time + result.hold)
        if gate.opened_at:
            if result.job.probe:
                self._probed(provider, gate, result, time)
        elif result.healthy:
            gate.failures, gate.ramp = 0, gate.ramp + 1 if 0 < gate.ramp < RAMP_DONE else 0
        elif result.healthy is False:
            gate.failures += 1
            if provider.trip_after and gate.failures >= provider.trip_after:
                gate.opened_at, gate.probe_at, gate.probes = (
                    clock.as_datetime(time),
                    time + provider.cooldown,
                    0,
                )
                self._announce("breaker_opened", provider)
        if before != (gate.hold_until, gate.failures, gate.opened_at, gate.probe_at, gate.ramp):
            self._changed.add(provider.name)
        return True

    def _probed(self, provider: Provider, gate: Gate, result: Result, time: float) -> None:
        if result.healthy:
            gate.opened_at, gate.failures, gate.ramp = None, 0, 2
            self._announce("breaker_closed", provider)
        elif result.healthy is None:
            gate.probe_at = time
        else:
            gate.probe_at = time + provider.cooldown * min(2 ** min(gate.probes, 10), COOLDOWN_GROWTH)

    @staticmethod
    def _announce(event: str, provider: Provider) -> None:
        transaction.on_commit(partial(logs.event, event, logging.WARNING, provider=provider.name))
        wake.sweep()
        wake.everyone()

    def save(self) -> None:
        rows.update(Gate, [self.rows[name] for name in self._changed], _COLUMNS)


def extra_permit(
    provider: Provider, lane: str, deadline: float, unused: float | None, late: float
) -> float | None:
    """A permit that a job's claim did not give it, or None if there is none before the deadline.

    Times are local ticks. `unused` is a permit that it let go stale. `late` is how slow the machine has
    been to wake it, so that it can make this one.
    """
    with transaction.atomic():
        gates = Gates([provider.name], lane, (), wait=True, turn=min(late, 1))
        ticks, time = clock.ticks(), clock.time_now()
        if unused is not None:
            gates.give_back(provider, time + unused - ticks)
        slot = ticks + gates.take(provider, time) - time
        if slot >= deadline:
            return None
        gates.save()
    return slot
