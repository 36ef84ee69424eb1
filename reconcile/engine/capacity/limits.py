"""Each provider's rate limit, concurrency limit, Retry-After and breaker, shared through its `Gate` row."""

import logging
import math
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from datetime import datetime
from functools import cache, partial
from operator import attrgetter

from django.db import transaction
from django.db.models import QuerySet

from reconcile import conf, logs
from reconcile.core import registry
from reconcile.core.definitions import Provider
from reconcile.core.quantities import Rate
from reconcile.core.states import Lane
from reconcile.db import bulk, clock, queries, transactions
from reconcile.engine import wake
from reconcile.engine.capacity import breaker
from reconcile.engine.steps import StepResult
from reconcile.models import Gate, Stage

# Permits are spaced as if the period were this much longer, so that a request which leaves a little late
# cannot crowd the next window. One that is later than LATE gives its permit up and takes another.
SLACK = 0.1
LATE = 0.06

# How far ahead permits are handed out. Bulk stays close, so that interactive work never queues behind it.
HORIZON = {Lane.BULK.value: 0.04}
DEFAULT_HORIZON = 0.1

CROWDED_RETRY = 0.05

_COLUMNS = [field.name for field in Gate._meta.fields if not field.primary_key]
_values_of = attrgetter(*_COLUMNS)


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
class Capacity:
    count: int
    again_in: float = 0  # When it is worth asking again, if the provider's limits gave less than was asked.
    probe: bool = False


class ProviderLimits:
    """The limits of the providers in one transaction. A healthy provider that has none costs no lock."""

    def __init__(
        self,
        names: Iterable[str],
        lane: str,
        results: Collection[StepResult],
        *,
        wait: bool,
        healthy: bool = False,
        lag: float = 0,
    ) -> None:
        """For the providers that are named, and for those of the results that will be observed.

        `healthy` says that no provider has a failure, a hold or a ramp, which can save reading their rows.
        `lag` is how long such transactions have lately taken. On a slow machine permits are set that much
        further ahead, or they would be stale by the commit.
        """
        self.lane = lane
        self._lead = max(1.5 * lag - LATE / 2, 0)
        self._horizon = HORIZON.get(lane, DEFAULT_HORIZON) + 2 * lag
        called = [(result.claimed.definition.provider_name, result) for result in results]
        wanted = {*names, *(name for name, _ in called)} - {""}
        troubled = {name for name, result in called if breaker.is_failure(result) or result.hold}
        to_lock = {name for name in wanted if name in troubled or self._is_limited(name)}
        self.rows = {} if healthy and not to_lock else _read(wanted)
        to_lock |= {name for name, gate in self.rows.items() if gate.failures or gate.opened_at or gate.ramp}
        if missing := to_lock - self.rows.keys():
            Gate.objects.bulk_create([Gate(name) for name in sorted(missing)], ignore_conflicts=True)
        locked = _read(to_lock, "wait" if wait else "skip")
        self.busy = to_lock - locked.keys()  # Another transaction has their rows.
        self.rows = {name: self.rows.get(name) or Gate(name) for name in wanted} | locked
        self._locked = set(locked)
        self._changed: set[str] = set()

    def _is_limited(self, name: str) -> bool:
        provider = registry.providers.get(name)
        return provider is None or bool(provider.concurrency) or is_paced(provider, self.lane)

    def capacity(self, name: str, room: int, time: float, freed: int = 0) -> Capacity:
        """How many calls may begin. `freed` is leases that this transaction has ended but not yet written."""
        if not name:
            return Capacity(room)
        if name in self.busy:
            return Capacity(0, 0.005)
        provider, gate = registry.providers.get(name), self.rows[name]
        if provider is None:  # Local stages that have a `stored_provider` run one at a time.
            if gate.failures:  # An earlier release counted them, and no call would ever clear them.
                gate.failures = 0
                self._change(gate, time)
            return _at_most(1, name, Capacity(room), freed)
        if (closed_until := max(gate.hold_until, gate.probe_at if gate.opened_at else 0)) > time:
            # A probe in flight elsewhere may close the breaker sooner.
            return Capacity(0, min(closed_until - time, conf.options().poll_interval))
        allowed = Capacity(1, CROWDED_RETRY, probe=True) if gate.opened_at else Capacity(room)
        if limit := self._concurrency(provider, gate):
            allowed = _at_most(limit, name, allowed, freed)
        if is_paced(provider, self.lane):
            horizon, first = self._lead + self._horizon, self._next_slot(gate, time + self._lead)
            gap = bulk_spacing(provider) if self.lane == Lane.BULK else spacing(provider)
            slots = max(math.floor((time + horizon - first) / gap) + 1, 0)
            if slots < allowed.count:
                wait = max(first + slots * gap - horizon * 0.7 - time, 0.002)
                # Asked again meanwhile, in case the slots were written by a clock that was ahead.
                allowed.count, allowed.again_in = slots, min(wait, conf.options().poll_interval)
        return allowed

    def _concurrency(self, provider: Provider, gate: Gate) -> int:
        limit = provider.concurrency or 0
        if limit and self.lane == Lane.BULK:
            limit = max(math.floor(limit * (1 - provider.reserve)), 1)
        return min(limit, gate.ramp) if limit and gate.ramp else limit or gate.ramp

    def _next_slot(self, gate: Gate, time: float) -> float:
        bulk_slot = gate.next_bulk_slot if self.lane == Lane.BULK else 0
        return max(time, gate.hold_until, gate.next_slot, bulk_slot)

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
            self._change(gate, time)
        if gate.opened_at and deadline:
            gate.probe_at, gate.probes = slot + deadline + conf.options().lease_grace, gate.probes + 1
            self._change(gate, time)
        return slot

    def give_back(self, provider: Provider, slot: float) -> None:
        """Undo a permit that was not used, if nobody has taken a later one."""
        gate = self.rows[provider.name]
        if gate.next_slot < slot + 1.5 * spacing(provider):
            gate.next_slot = min(gate.next_slot, slot)
        if self.lane == Lane.BULK and gate.next_bulk_slot < slot + 1.5 * bulk_spacing(provider):
            gate.next_bulk_slot = min(gate.next_bulk_slot, slot)

    def observe(self, result: StepResult, time: float) -> bool:
        """Count a call for or against its provider. False if its row is busy: offer it again."""
        provider = result.claimed.definition.provider
        if provider is None:
            return True
        if provider.name in self.busy:
            return False
        gate = self.rows[provider.name]
        before, was_open = _values_of(gate), bool(gate.opened_at)
        if result.hold:
            gate.hold_until = max(gate.hold_until, time + result.hold)
        if provider.name in self._locked:  # Otherwise all was well with it, and with this call.
            breaker.observe(provider, gate, result, time)
        if before != _values_of(gate):
            self._change(gate, time)
        if was_open != bool(gate.opened_at):
            _announce(gate)
        return True

    def _change(self, gate: Gate, time: float) -> None:
        gate.written_at = max(gate.written_at, time)
        self._changed.add(gate.provider)

    def save(self) -> None:
        bulk.update(Gate, [self.rows[name] for name in self._changed], _COLUMNS)


def _read(names: set[str], lock: str = "") -> dict[str, Gate]:
    found = queries.instances(Gate, queries.GATES, providers=names, lock=lock) if names else ()
    return {gate.provider: gate for gate in found}


def _at_most(limit: int, provider: str, allowed: Capacity, freed: int) -> Capacity:
    """Keep the provider's calls in flight, in every process, within the limit."""
    free = limit + freed - Stage.objects.filter(provider=provider, leased_until__isnull=False).count()
    return allowed if free >= allowed.count else Capacity(max(free, 0), CROWDED_RETRY, allowed.probe)


def _announce(gate: Gate) -> None:
    event = "breaker_opened" if gate.opened_at else "breaker_closed"
    transaction.on_commit(partial(logs.event, event, logging.WARNING, provider=gate.provider))
    wake.sweep()
    wake.everyone()


def awaiting_a_send(_now: datetime | None = None) -> QuerySet[Gate]:
    """Open breakers whose lookups work."""
    return Gate.objects.filter(opened_at__isnull=False, lookups_work_since__gt=0)


@transaction.atomic
def close_idle(now: datetime) -> None:
    """The count of failed sends is kept, so one more failure opens the breaker again."""
    for gate in awaiting_a_send().select_for_update(no_key=True, skip_locked=True):
        provider = registry.providers.get(gate.provider)
        if provider and breaker.is_idle(provider, gate, now.timestamp()):
            breaker.close(gate)
            gate.save()
            _announce(gate)


def extra_permit(
    provider: Provider, lane: str, deadline: float, unused: float | None, late: float
) -> float | None:
    """A permit beyond the one that came with a step's claim, or None if there is none before the deadline.

    Times are local ticks. `unused` is a permit that the step let go stale. `late` is how slow the machine has
    been to wake the step's thread: the new permit is set that much further ahead.
    """
    with transactions.limited(), transaction.atomic():
        limits = ProviderLimits([provider.name], lane, (), wait=True, lag=min(late, 1))
        ticks, time = clock.ticks(), clock.time_now()
        if unused is not None:
            limits.give_back(provider, time + unused - ticks)
        slot = ticks + limits.take(provider, time) - time
        if slot >= deadline:
            return None
        limits.save()
    return slot
