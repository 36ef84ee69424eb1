"""How each provider and the workers are doing."""

from collections import Counter
from dataclasses import dataclass
from datetime import datetime

from django.utils.translation import gettext as _

from reconcile.access.permissions import User, scope, sees, tenants_of
from reconcile.console import trends
from reconcile.console.wording import times
from reconcile.core import registry
from reconcile.core.definitions import Provider
from reconcile.core.states import WORKER_LANES
from reconcile.engine.capacity.pauses import Pauses, Scope
from reconcile.models import Gate, Pause, Worker
from reconcile.models.cases import Case, count_cases
from reconcile.models.controls import BaseGate
from reconcile.trends import calls
from reconcile.trends.counts import Counts
from reconcile.trends.periods import HOUR

FEWEST_TO_JUDGE = 3  # One declined card does not make a provider "Failing".

Verdict = tuple[str, str, str, datetime | None]  # A word, a shape, a sentence, and since when.


@dataclass
class Health:
    name: str
    provider: Provider | None
    pause: Pause | None
    cases: int
    word: str
    shape: str
    detail: str = ""
    since: datetime | None = None
    key_refused: bool = False

    @property
    def has_accounts(self) -> bool:
        return bool(self.provider and (self.provider.accounts or self.provider.account))

    @property
    def is_internal(self) -> bool:
        return not belongs_to_host(self.name)

    def promises(self) -> list[tuple[str, str]]:
        if not (provider := self.provider):
            return []
        window, lag, rate = provider.dedupes_for, provider.lookup_lag, provider.rate
        limits = [f"{rate.count:,} / {times.declared(rate.period)}"] if rate else []
        limits += [_("%d at once") % provider.concurrency] if provider.concurrency else []
        proves_absence = (
            _("No") if lag is None else _("After %s") % times.declared(lag) if lag else _("At once")
        )
        limit = _("Limit for each account") if provider.accounts else _("Declared limit")
        return [
            (_("Deduplicates"), _("No") if window is None else _("For %s") % times.declared(window)),
            (_("Proves absence"), proves_absence),
            (limit, ", ".join(limits) or "–"),
        ]


def belongs_to_host(name: str) -> bool:
    """False for the operations and providers with which Reconcile runs its own alerts and statements."""
    return name not in registry.internal_names() | registry.internal_providers()


def of_providers(
    user: User, pauses: Pauses, now: datetime, hour: calls.Reading | None = None
) -> list[Health]:
    """`hour` saves reading the last hour's calls again."""
    hour = hour or calls.read(HOUR, now, tenants_of(user), ["provider", "start"])
    gates = {gate.provider: gate for gate in Gate.objects.all()}
    by_provider = scope(user, Case.objects.open()).values_list("provider").annotate(count=count_cases())
    cases = Counter(dict(by_provider))
    paused = {target for kind, target in pauses.rows if kind == Scope.PROVIDER}
    declared = set(filter(belongs_to_host, registry.providers))
    found = []
    # A watched queue is left out: we see none of its errors, and a pause would not stop it.
    called = {name for name, provider in registry.providers.items() if not provider.is_queue}
    for name in sorted(declared | paused | (cases.keys() & called)):
        gate, pause = gates.get(name) or Gate(provider=name), pauses.rows.get((Scope.PROVIDER, name))
        counts = trends.intervals(hour.sums[0], HOUR, now, name)
        failing = None if hour.is_behind else _all_failed(counts, now)
        verdict = _judge(gate, pauses.of_provider(name), now.timestamp(), sees(user, None), failing)
        if not (verdict or belongs_to_host(name)):
            verdict = _("Calls not counted"), "idle", "", None
        verdict = verdict or _judge_calls(calls.total(counts), hour.is_behind, now)
        provider, refused = registry.providers.get(name), bool(gate.key_refused_at)
        found.append(Health(name, provider, pause, cases[name], *verdict, key_refused=refused))
    return found


def _judge(
    gate: Gate, pause: Pause | None, now: float, sees_all: bool, failing: Verdict | None
) -> Verdict | None:
    if pause:
        detail = _("No sends or lookups are made. Its work waits.")
        if getattr(registry.providers.get(gate.provider), "is_queue", False):
            detail = _("Pausing a watched task holds only its reruns: its own queue still runs it.")
        elif pause.scope == Scope.RESTORE and not belongs_to_host(gate.provider):
            detail += " " + _("Alerts about the hold itself are still sent.")
        return word_for_pause(pause), "off", detail, pause.since
    if gate.opened_at:
        probe = times.due(gate.closed_until, now)
        if gate.key_refused_at:
            detail = _("Renew the credentials. Work waits, except for probes. Earliest probe: %s.") % probe
            return _("Credentials refused"), "bad", detail, gate.opened_at
        detail = _("The breaker is open, so work waits, except for probes. Earliest probe: %s.") % probe
        if gate.lookups_work_since:
            detail = _("Lookups work, but sends ended in an error or in doubt. The next send is a probe.")
        return _("Breaker open"), "bad", detail, gate.opened_at
    if gate.hold_until > now:
        return _("Slowed"), "warn", sentence_for_hold(gate, now), None
    if failing and not is_failing(gate):
        return failing
    if gate.failures and sees_all:
        refusal = _("It refused our credentials.") + " " if gate.key_refused_at else ""
        return word_for_failures(gate), "warn", refusal + sentence_for_failures(gate), None
    if is_failing(gate):  # The count is of every tenant's calls.
        detail = _("Calls of some tenant ended in an error or in doubt, with no good send since.")
        return _("Failing"), "warn", detail, None
    declared = registry.providers.get(gate.provider)
    most = declared.concurrency if declared and not declared.accounts else None
    if gate.ramp and not (most and most <= gate.ramp):
        return (
            _("Starting slowly"),
            "busy",
            _("After an outage, up to %d calls go at once. Each that works raises that.") % gate.ramp,
            None,
        )
    return None


def _all_failed(intervals: list[Counts], now: datetime) -> Verdict | None:
    """The breaker records only outages. A provider that answers every call with 429 or 400 has none."""
    last_good = max((n for n, each in enumerate(intervals) if each.calls > each.troubles), default=-1)
    if (failed := calls.total(intervals[last_good + 1 :]).calls) >= FEWEST_TO_JUDGE:
        sentence = _("All %(calls)s calls since %(time)s ended in an error or in doubt.")
        known = {"calls": f"{failed:,}", "time": f"{times.local(HOUR.edges(now)[last_good + 1]):%H:%M}"}
        return _("Failing"), "warn", sentence % known, None
    return None


def _judge_calls(whole: Counts, is_behind: bool, now: datetime) -> Verdict:
    if is_behind:
        return _("Still counting"), "idle", "", None
    if whole.troubles:
        sentence = _("Calls since %(time)s that ended in an error or in doubt: %(bad)s of %(calls)s.")
        known = {"bad": f"{whole.troubles:,}", "calls": f"{whole.calls:,}"}
        known["time"] = f"{times.local(HOUR.edges(now)[0]):%H:%M}"
        shape = "warn" if whole.troubles * 100 >= whole.calls else "idle"
        return _("Some errors"), shape, sentence % known, None
    return (
        (_("No recent errors"), "good", "", None) if whole.calls else (_("No recent calls"), "idle", "", None)
    )


def is_failing(gate: BaseGate) -> bool:
    return gate.failures >= FEWEST_TO_JUDGE or bool(gate.failures and gate.key_refused_at)


def word_for_pause(pause: Pause) -> str:
    return _("Held") if pause.scope == Scope.RESTORE else _("Paused")


def sentence_for_hold(gate: BaseGate, now: float) -> str:
    return _("It asked us to wait. Calls are held for another %s.") % times.span(gate.hold_until - now)


def word_for_failures(gate: BaseGate) -> str:
    return _("Failing") if is_failing(gate) else _("Some errors")


def sentence_for_failures(gate: BaseGate) -> str:
    """The breaker leaves out refusals, throttled calls and some of one account's, so its count may be low."""
    return _("Calls with an error or in doubt, and no good send since: at least %d.") % gate.failures


@dataclass
class Workforce:
    alive: list[Worker]
    idle_lanes: list[str]  # Those that have operations declared and no worker.
    swept_at: datetime | None


def of_workers(now: datetime) -> Workforce:
    alive = list(Worker.objects.alive(now).order_by("lane", "name"))
    needed = {operation.lane for operation in registry.definitions() if belongs_to_host(operation.name)}
    idle = needed - {worker.lane for worker in alive}
    idle_lanes = [lane.value for lane in WORKER_LANES if lane in idle]
    return Workforce(alive, idle_lanes, Worker.objects.last_sweep(now))
