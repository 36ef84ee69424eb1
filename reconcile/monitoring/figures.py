"""Prometheus metrics, read from the database, so any one server speaks for all the workers.

Every query is on a partial index of open work or on the newest evidence. None grows with history.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from datetime import datetime, timedelta
from typing import Any

from django.db.models import BooleanField, Count, Min, Q
from django.db.models.expressions import RawSQL
from django.db.models.functions import Greatest
from prometheus_client import generate_latest
from prometheus_client.core import GaugeMetricFamily, Metric

from reconcile.core import registry
from reconcile.core.states import WORKER_LANES, Source, State
from reconcile.db import clock
from reconcile.models import AccountGate, Evidence, Gate, Pause, Stage, Worker
from reconcile.models.cases import Case
from reconcile.models.webhooks import WebhookEvent
from reconcile.notifications import delivery

WINDOW = timedelta(minutes=5)
MOST_EVIDENCE = 20_000
QUANTILES = (0.5, 0.95, 0.99)

Metrics = Iterator[Metric]

# SQLite uses a partial index only for a query that repeats its condition, and with no parameters.
_UNSETTLED = RawSQL("state IN ('accepted', 'unknown', 'missing', 'failed')", (), BooleanField())
_UNMATCHED = RawSQL("status = 'unmatched'", (), BooleanField())


def exposition() -> bytes:
    return generate_latest(_Collector())


class _Collector:
    def collect(self) -> Metrics:
        now = clock.now()
        for part in (_doubts, _queues, _cases, _calls, _controls):
            yield from part(now)


def _gauge(name: str, meaning: str, labels: str, values: Mapping[Any, float]) -> GaugeMetricFamily:
    gauge = GaugeMetricFamily(f"reconcile_{name}", meaning, labels=labels.split())
    for key, value in values.items():
        gauge.add_metric(key if isinstance(key, tuple) else [key], value)
    return gauge


def _counts_and_ages(rows: Any, usual: list[Any], now: datetime) -> tuple[dict[Any, float], dict[Any, float]]:
    """The `usual` labels are 0 if they have no row, so that a series ends at zero rather than vanishing."""
    counts: dict[Any, float] = dict.fromkeys(usual, 0)
    ages = dict(counts)
    for *labels, count, since in rows:
        counts[tuple(labels)], ages[tuple(labels)] = count, max((now - since).total_seconds(), 0)
    return counts, ages


def _doubts(now: datetime) -> Metrics:
    states = [State.ACCEPTED.value, State.UNKNOWN.value, State.MISSING.value]
    rows = Stage.objects.filter(_UNSETTLED, state__in=states).values_list("state", "provider")
    usual = [(state, provider) for state in states for provider in registry.providers]
    counts, ages = _counts_and_ages(rows.annotate(Count("id"), Min("changed_at")), usual, now)
    yield _gauge("stages", "Stages that are accepted, unknown or missing.", "state provider", counts)
    yield _gauge("oldest_stage_seconds", "The longest that one has been so.", "state provider", ages)


def _queues(now: datetime) -> Metrics:
    # A later stage is given its operation's start as its place in the queue, before it is really due.
    rows = Stage.objects.filter(due_at__lte=now).values_list("lane", "provider")
    waiting = rows.annotate(count=Count("id"), since=Min(Greatest("due_at", "changed_at")))
    usual = [(lane.value, provider) for lane in WORKER_LANES for provider in registry.providers]
    counts, ages = _counts_and_ages(waiting, usual, now)
    yield _gauge("queue_depth", "Sends and lookups that are due and not claimed.", "lane provider", counts)
    yield _gauge("queue_delay_seconds", "The longest that one has waited.", "lane provider", ages)


def _cases(now: datetime) -> Metrics:
    kinds = {
        "open": ("Open cases.", Case.objects.open()),
        "overdue": ("Open cases that are past their deadline and not snoozed.", Case.objects.overdue(now)),
        "unowned": ("Open cases that no person owns.", Case.objects.open().filter(owner=None)),
    }
    teams = {operation.team: 0 for operation in registry.definitions() if operation.team}
    for name, (meaning, cases) in kinds.items():
        counts = dict(cases.values_list("team").annotate(Count("id")))
        yield _gauge(f"cases_{name}", meaning, "team", teams | counts)
    lost = delivery.undelivered().count()
    yield _gauge(
        "alerts_undelivered", "Alerts that still matter, and that nobody may have got.", "", {(): lost}
    )
    unmatched = WebhookEvent.objects.filter(_UNMATCHED).values_list("provider").annotate(Count("id"))
    yield _gauge("webhooks_unmatched", "Verified events that match no stage.", "provider", dict(unmatched))


def _calls(now: datetime) -> Metrics:
    recent = Evidence.objects.filter(at__gte=now - WINDOW).order_by("-at")
    calls: Counter[tuple[str, ...]] = Counter()
    times = defaultdict(list)
    rows = recent.values_list("stage__provider", "source", "kind", "took_ms")
    for provider, source, kind, took_ms in rows[:MOST_EVIDENCE]:
        if provider and (source in (Source.REPLY, Source.LOOKUP) or kind == "lapsed"):
            step = "lookup" if source == Source.LOOKUP else "send"
            calls[provider, step, kind] += 1
            if took_ms is not None:
                times[provider, step].append(took_ms / 1000)
    # Prometheus reserves `quantile` for summaries. This one has no sum or count, which may never fall.
    latency = Metric("reconcile_recent_call_seconds", "How long those calls took.", "summary")
    for (provider, step), seconds in times.items():
        seconds.sort()
        for share in QUANTILES:
            labels = {"provider": provider, "step": step, "quantile": str(share)}
            latency.add_sample(latency.name, labels, seconds[int(share * len(seconds))])
    yield _gauge(
        "recent_calls", "Outcomes of calls in the last five minutes.", "provider step outcome", calls
    )
    yield latency


def _controls(now: datetime) -> Metrics:
    well = dict.fromkeys(registry.providers, 0)
    opened = list(Gate.objects.filter(~Q(opened_at=None)))
    breakers = well | {row.provider: 1 for row in opened}
    yield _gauge("breaker_open", "1 while the provider is only probed.", "provider", breakers)
    refused = well | {row.provider: 1 for row in opened if row.key_refused_at}
    yield _gauge("key_refused", "1 while that is because it refuses our credentials.", "provider", refused)
    held = AccountGate.objects.filter(trouble__in=AccountGate.Trouble.values).values_list(
        "provider", "trouble"
    )
    counts = {(name, trouble): count for name, trouble, count in held.annotate(Count("key"))}
    with_accounts = [name for name, provider in registry.providers.items() if provider.accounts]
    none = {(name, trouble): 0 for name in with_accounts for trouble in AccountGate.Trouble.values}
    yield _gauge("accounts_held", "Accounts whose work is held.", "provider reason", none | counts)
    scopes = {scope.value: 0 for scope in Pause.Scope if scope != Pause.Scope.LOOK_FIRST}
    scopes |= dict(Pause.objects.filter(scope__in=scopes).values_list("scope").annotate(Count("id")))
    yield _gauge("pauses", "Pauses in force. That of a restore holds every call.", "scope", scopes)
    alive = {lane.value: 0 for lane in WORKER_LANES}
    alive |= dict(Worker.objects.alive(now).values_list("lane").annotate(Count("name")))
    yield _gauge("workers", "Live worker processes.", "lane", alive)
    swept = Worker.objects.last_sweep(now)
    age = (now - swept).total_seconds() if swept else float("inf")
    yield _gauge("sweep_age_seconds", "Since the sweep last ran. +Inf if it never has.", "", {(): age})
