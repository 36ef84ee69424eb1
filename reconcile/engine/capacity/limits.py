"""Each account's rate limit, concurrency limit, Retry-After and breaker, shared through its gate's row."""

import logging
import math
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from datetime import datetime
from functools import cache, partial
from typing import Any

from django.db import transaction
from django.db.models import QuerySet

from reconcile import conf, logs
from reconcile.core import registry
from reconcile.core.definitions import Provider
from reconcile.core.definitions.accounts import key_of
from reconcile.core.quantities import Rate
from reconcile.core.states import Lane
from reconcile.db import bulk, clock, dialect, queries, transactions
from reconcile.engine import wake
from reconcile.engine.capacity import account_health, breaker
from reconcile.engine.steps import ClaimedStep, StepResult
from reconcile.models import AccountGate, Gate, Stage
from reconcile.models.controls import BaseGate

# Permits are spaced as if the period were this much longer, so that a request which leaves a little late
# cannot crowd the next window. One that is later than LATE gives its permit up and takes another.
SLACK = 0.1
LATE = 0.06

# How far ahead permits are handed out. Bulk stays close, so that interactive work never queues behind it.
HORIZON = {Lane.BULK.value: 0.04}
DEFAULT_HORIZON = 0.1

CROWDED_RETRY = 0.05

_COLUMNS: dict[type[BaseGate], list[str]] = {
    model: [field.name for field in model._meta.fields if not field.primary_key]
    for model in (Gate, AccountGate)
}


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
    """The limits of the providers and accounts in one transaction. A healthy one that has none costs no lock.

    Each gate has a key, from `key_of`. Under `accounts` a call passes two: the provider's, which is then only
    a breaker, and the account's.
    """

    def __init__(
        self,
        keys: Iterable[str],
        lane: str,
        results: Collection[StepResult],
        *,
        wait: bool,
        healthy: bool = False,
        lag: float = 0,
    ) -> None:
        """For the gates that are named, and for those of the results that will be observed.

        `healthy` says that no provider has a failure, a hold or a ramp, which can save reading their rows.
        `lag` is how long such transactions have lately taken. On a slow machine permits are set that much
        further ahead, or they would be stale by the commit.
        """
        self.lane, self._wait = lane, wait
        self._lead = max(1.5 * lag - LATE / 2, 0)
        self._horizon = HORIZON.get(lane, DEFAULT_HORIZON) + 2 * lag
        self.rows: dict[str, BaseGate] = {}
        self.busy: set[str] = set()  # Another transaction has their rows.
        self._locked: set[str] = set()
        self._changed: set[str] = set()
        wanted, troubled = set(keys), set()
        for result in results:
            name, key = result.claimed.definition.provider_name, result.claimed.gate_key
            wanted |= {name, key}
            if breaker.is_failure(result) or result.hold:
                troubled.add(key)
            if result.healthy is False and account_health.may_blame_provider(result):
                troubled.add(name)
        of_accounts = set(filter(_is_of_an_account, wanted))
        self.load(wanted - of_accounts - {""}, troubled, healthy=healthy)
        self.load(of_accounts, troubled)

    def load(self, keys: set[str], to_change: Collection[str] = (), *, healthy: bool = False) -> None:
        """Read more gates, all of providers or all of accounts. Those that may change are locked."""
        keys = {key for key in keys - self._locked - self.busy if key not in self.rows or key in to_change}
        to_lock = {key for key in keys if key in to_change or self._is_limited(key)}
        rows = {} if healthy and not to_lock else _read(keys)
        to_lock |= {key for key, gate in rows.items() if self._is_in_use(gate)}
        if missing := [_new(key) for key in sorted(to_lock - rows.keys()) if self._may_create(key)]:
            type(missing[0])._default_manager.bulk_create(missing, ignore_conflicts=True)
        locked = _read(to_lock, "wait" if self._wait else "skip")
        self.busy |= to_lock - locked.keys()
        self.rows |= {key: rows.get(key) or _new(key) for key in keys} | locked
        self._locked |= locked.keys()

    def _may_create(self, key: str) -> bool:
        """Accounts are met in no order, so two workers that waited for each other's rows could deadlock."""
        return self._wait or not _is_of_an_account(key) or dialect().try_lock(f"gate/{key}")

    def _is_limited(self, key: str) -> bool:
        provider = registry.providers.get(key.partition("/")[0])
        if provider is None:
            return True
        return _has_the_limits(provider, key) and bool(provider.concurrency or is_paced(provider, self.lane))

    def _is_in_use(self, gate: BaseGate) -> bool:
        if isinstance(gate, AccountGate) and (gate.throttled_since or gate.release_at(self.lane) is not None):
            return True
        return bool(gate.failures or gate.opened_at or gate.ramp)

    def capacity(self, key: str, room: int, time: float, freed: int = 0) -> Capacity:
        """How many calls may begin. `freed` is leases that this transaction has ended but not yet written."""
        if not key:
            return Capacity(room)
        if key in self.busy:
            return Capacity(0, 0.005)
        gate = self.rows[key]
        provider = registry.providers.get(gate.provider)
        if provider is None:  # Local stages that have a `stored_provider` run one at a time.
            if gate.failures:  # An earlier release counted them, and no call would ever clear them.
                gate.failures = 0
                self.change(gate, time)
            return _at_most(1, gate, Capacity(room), freed)
        # A provider is asked again meanwhile: a probe in flight elsewhere may close the breaker, or a clock
        # may have been ahead. Accounts are too many for that, so whoever changes one says so on its row.
        longest = conf.options().poll_interval if gate.account is None else math.inf
        if gate.closed_until > time:
            return Capacity(0, min(gate.closed_until - time, longest))
        allowed = Capacity(min(room, 1), CROWDED_RETRY, probe=True) if gate.opened_at else Capacity(room)
        if limit := self._concurrency(provider, gate):
            allowed = _at_most(limit, gate, allowed, freed)
        if self._is_paced(provider, gate):
            horizon, first = self._lead + self._horizon, self._next_slot(gate, time + self._lead)
            gap = bulk_spacing(provider) if self.lane == Lane.BULK else spacing(provider)
            slots = max(math.floor((time + horizon - first) / gap) + 1, 0)
            if slots < allowed.count:
                wait = max(first + slots * gap - horizon * 0.7 - time, 0.002)
                allowed.count, allowed.again_in = slots, min(wait, longest)
        return allowed

    def _is_paced(self, provider: Provider, gate: BaseGate) -> bool:
        return _has_the_limits(provider, gate.pk) and is_paced(provider, self.lane)

    def _concurrency(self, provider: Provider, gate: BaseGate) -> int:
        limit = (provider.concurrency or 0) if _has_the_limits(provider, gate.pk) else 0
        if limit and self.lane == Lane.BULK:
            limit = max(math.floor(limit * (1 - provider.reserve)), 1)
        return min(limit, gate.ramp) if limit and gate.ramp else limit or gate.ramp

    def _next_slot(self, gate: BaseGate, time: float) -> float:
        bulk_slot = gate.next_bulk_slot if self.lane == Lane.BULK else 0
        return max(time, gate.hold_until, gate.next_slot, bulk_slot)

    def take(self, provider: Provider | None, account: str | None, time: float, deadline: float = 0) -> float:
        """Take one permit, and return the time from which it may be used."""
        if provider is None:
            return time
        if account is not None and deadline:
            time = self._take(provider, self.rows[provider.name], time, deadline)
        return self._take(provider, self.rows[key_of(provider.name, account)], time, deadline)

    def _take(self, provider: Provider, gate: BaseGate, time: float, deadline: float) -> float:
        paced = self._is_paced(provider, gate)
        slot = self._next_slot(gate, time + self._lead * paced)
        if paced:
            if provider.rate:
                gate.next_slot = slot + spacing(provider)
            if self.lane == Lane.BULK:
                gate.next_bulk_slot = slot + bulk_spacing(provider)
            self.change(gate, time)
        if gate.opened_at and deadline:
            gate.probe_at, gate.probes = slot + deadline + conf.options().lease_grace, gate.probes + 1
            self.change(gate, time)
        return slot

    def give_back(self, provider: Provider, account: str | None, slot: float) -> None:
        """Undo a permit that was not used, if nobody has taken a later one."""
        gate = self.rows[key_of(provider.name, account)]
        if gate.next_slot < slot + 1.5 * spacing(provider):
            gate.next_slot = min(gate.next_slot, slot)
        if self.lane == Lane.BULK and gate.next_bulk_slot < slot + 1.5 * bulk_spacing(provider):
            gate.next_bulk_slot = min(gate.next_bulk_slot, slot)

    def observe(self, result: StepResult, time: float) -> bool:
        """Count a call for or against its gates. False if a row is busy: offer it again."""
        provider, key = result.claimed.definition.provider, result.claimed.gate_key
        if provider is None:
            return True
        if provider.name in self.busy or key in self.busy:
            return False
        if isinstance(gate := self.rows[key], AccountGate):
            of_provider = account_health.for_provider(gate, result)
            self._observe(provider, self.rows[provider.name], of_provider, time)
        self._observe(provider, gate, result, time)
        return True

    def _observe(self, provider: Provider, gate: BaseGate, result: StepResult, time: float) -> None:
        if gate.pk not in self._locked:  # All was well with it, and with this call.
            return
        before, was_open = _values_of(gate), bool(gate.opened_at)
        if result.hold:
            gate.hold_until = max(gate.hold_until, time + result.hold)
        breaker.observe(provider, gate, result, time)
        if isinstance(gate, AccountGate):
            account_health.observe(gate, result, time)
            account_health.reconsider(gate, time)  # A call has ended, which may be what its work waits for.
            if gate.trouble != gate.told:
                wake.sweep()
        if before != _values_of(gate):
            self.change(gate, time)
        if was_open != bool(gate.opened_at):
            _announce(gate)

    def change(self, gate: BaseGate, time: float) -> None:
        gate.written_at = max(gate.written_at, time)
        self._changed.add(gate.pk)

    def save(self) -> None:
        writes, changed = bulk.Writes(), [self.rows[key] for key in self._changed]
        for model, columns in _COLUMNS.items():
            writes.update(model, [gate for gate in changed if isinstance(gate, model)], columns)
        writes.run()


def _values_of(gate: BaseGate) -> list[object]:
    return [getattr(gate, column) for column in _COLUMNS[type(gate)]]


def _is_of_an_account(key: str) -> bool:
    return "/" in key


def _has_the_limits(provider: Provider, key: str) -> bool:
    """Whether `rate` and `concurrency` are kept at this gate."""
    return provider.accounts is None or _is_of_an_account(key)


def _new(key: str) -> BaseGate:
    provider, slash, account = key.partition("/")
    return AccountGate(key=key, provider=provider, account=account) if slash else Gate(provider=key)


def _read(keys: set[str], lock: str = "") -> dict[str, BaseGate]:
    found: Iterable[BaseGate] = ()
    if any(map(_is_of_an_account, keys)):
        found = queries.instances(AccountGate, queries.ACCOUNT_GATES, keys=keys, lock=lock)
    elif keys:
        found = queries.instances(Gate, queries.GATES, providers=keys, lock=lock)
    return {gate.pk: gate for gate in found}


def _at_most(limit: int, gate: BaseGate, allowed: Capacity, freed: int) -> Capacity:
    """Keep the calls in flight, in every process, within the limit."""
    leased = Stage.objects.filter(provider=gate.provider, leased_until__isnull=False)
    free = limit + freed - (leased if gate.account is None else leased.filter(account=gate.account)).count()
    return allowed if free >= allowed.count else Capacity(max(free, 0), CROWDED_RETRY, allowed.probe)


def _announce(gate: BaseGate) -> None:
    event = "breaker_opened" if gate.opened_at else "breaker_closed"
    names: dict[str, Any] = {"provider": gate.provider, "account": gate.account}
    transaction.on_commit(partial(logs.event, event, logging.WARNING, **names))
    wake.sweep()
    wake.everyone()


def awaiting_a_send(_now: datetime | None = None) -> QuerySet[Gate]:
    """Open breakers whose lookups work."""
    return Gate.objects.filter(opened_at__isnull=False, lookups_work_since__gt=0)


def accounts_awaiting_a_send(_now: datetime | None = None) -> QuerySet[AccountGate]:
    return AccountGate.objects.filter(opened_at__isnull=False, lookups_work_since__gt=0)


@transaction.atomic
def close_idle(now: datetime) -> None:
    """The count of failed sends is kept, so one more failure opens the breaker again."""
    for found in (awaiting_a_send(), accounts_awaiting_a_send()):
        for gate in found.select_for_update(no_key=True, skip_locked=True):
            provider = registry.providers.get(gate.provider)
            if provider and breaker.is_idle(provider, gate, now.timestamp()):
                breaker.close(gate)
                if isinstance(gate, AccountGate):
                    gate.trouble = ""
                gate.save()
                _announce(gate)


def extra_permit(claimed: ClaimedStep, unused: float | None, late: float) -> float | None:
    """A permit beyond the one that came with a step's claim, or None if there is none before the deadline.

    Times are local ticks. `unused` is a permit that the step let go stale. `late` is how slow the machine has
    been to wake the step's thread: the new permit is set that much further ahead.
    """
    provider = claimed.definition.provider
    assert provider is not None
    with transactions.limited(), transaction.atomic():
        limits = ProviderLimits([claimed.gate_key], claimed.lane, (), wait=True, lag=min(late, 1))
        ticks, time = clock.ticks(), clock.time_now()
        if unused is not None:
            limits.give_back(provider, claimed.account_id, time + unused - ticks)
        slot = ticks + limits.take(provider, claimed.account_id, time) - time
        if slot >= claimed.deadline:
            return None
        limits.save()
    return slot
