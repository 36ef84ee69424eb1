"""Each stage from its record, through the queue and the call, to its completion."""

from collections.abc import Iterator, Mapping
from typing import Any

from django.utils.translation import gettext as _

from reconcile import conf
from reconcile.cases import routing
from reconcile.core.definitions import OperationDefinition, StageDefinition
from reconcile.review import coverage, source
from reconcile.review.risks import span
from reconcile.review.saved import Drill

JITTER = 1.2


def retry_span(stage: StageDefinition) -> float:
    """The longest from the first attempt's start to the last one's end, with no outage or Retry-After."""
    policy = stage.policy
    waits = [
        min(policy.backoff * 2 ** min(n, 40), policy.max_backoff) * JITTER
        for n in range(min(policy.attempts, 10_000) - 1)
    ]
    look = policy.lookup_after[0] + policy.deadline if policy.has_lookup and policy.lookup_after else 0
    return policy.attempts * policy.deadline + sum(max(wait, look) for wait in waits)


def drilled(operation: OperationDefinition, drill: Drill | None) -> list[coverage.Result]:
    results, wanted = drill.results if drill else [], (operation.name, operation.version)
    return [result for result in results if (result.operation, result.version) == wanted]


def _fields(value: Any) -> Iterator[str]:
    """The names of a sample's fields, with dots where they nest."""
    for name, inner in value.items() if isinstance(value, Mapping) else ():
        yield from [f"{name}.{field}" for field in _fields(inner)] or [str(name)]


def of_operation(operation: OperationDefinition, drill: Drill | None) -> dict[str, Any]:
    fingerprint = coverage.fingerprint(operation)
    results = [result for result in drilled(operation, drill) if result.fingerprint == fingerprint]
    listed = [] if callable(operation.samples) else operation.samples
    listed = listed if isinstance(listed, list | tuple) else [listed]
    fields = sorted({name for sample in listed for name in _fields(getattr(sample, "input", sample))})
    undos = [stage.undo_stage for stage in operation.stages.values() if not stage.child]
    return {
        "name": operation.name,
        "version": operation.version,
        "reads": operation.versions,
        "lane": operation.lane,
        "team": routing.team_name(operation.team),
        "sample_fields": fields or None,
        "checks": [source.place(check) for check in operation.checks],
        "stages": [_of_stage(stage, results) for stage in operation.stages.values()],
        # Apart, since a baseline may have none. No drill runs one, and that of children is our own.
        "undos": [_of_stage(undo, []) for undo in undos if undo],
    }


def _of_stage(stage: StageDefinition, results: list[coverage.Result]) -> dict[str, Any]:
    provider, policy = stage.provider, stage.policy
    lookup_place = source.place(stage.lookup_function) if stage.lookup_function else None
    lookup = {"place": lookup_place, "after": list(policy.lookup_after), "lag": policy.lookup_lag}
    return {
        "name": stage.name,
        "provider": stage.provider_name,
        "place": source.place(stage.send),
        "after": list(stage.after),
        "trace": {
            "record": _record(stage),
            "queue": _queue(stage),
            "call": _call(stage),
            "completion": _completion(stage),
        },
        "timeouts": {
            "connect": provider and provider.connect_timeout,
            "read": provider and provider.read_timeout,
            "deadline": policy.deadline,
        },
        "retries": {
            "attempts": policy.attempts,
            "backoff": policy.backoff,
            "max_backoff": policy.max_backoff,
            "span": round(retry_span(stage), 3),
        },
        "rate": f"{provider.rate.count}/{provider.rate.period:g}s" if provider and provider.rate else None,
        "concurrency": provider and provider.concurrency,
        "lookup": lookup if policy.has_lookup else None,
        "key_window": policy.dedupes_for,
        "owner": routing.team_name(stage.operation.team),
        "drills": _drills(stage, results),
    }


def _drills(stage: StageDefinition, results: list[coverage.Result]) -> dict[str, str]:
    """A saved drill's word on this stage, or else "not_run" for each test that applies."""
    applies = coverage.tests_for(stage)
    found = {test: "not_run" if test in applies else coverage.NOT_APPLICABLE for test in coverage.TESTS}
    for result in results:
        own = {finding.status for finding in result.findings if finding.stage == stage.name}
        whole = {finding.status for finding in result.findings if not finding.stage}
        covers_every_stage = result.test_name in ("duplicate-start", "size-limit")
        said = own | (whole if covers_every_stage else whole & {coverage.FAILED})
        found[result.test] = coverage.worst(said)
    return found


def _record(stage: StageDefinition) -> str:
    if stage.undoes:
        text = _("Committed when the work is abandoned and it is the turn of %(stage)s to be undone.")
        return text % {"stage": stage.undoes.name}
    if stage.operation.is_a_function:
        return _("Committed when the function is called, once for each tenant and key.")
    text = _("Committed with the caller's transaction, once for each tenant and key.")
    if stage.after:
        text += " " + _("Waits for %(stages)s.") % {"stages": ", ".join(stage.after)}
    return text


def _queue(stage: StageDefinition) -> str:
    provider, lane = stage.provider, stage.operation.lane
    is_paced = lane == "bulk" and conf.options().bulk_rate
    if "send" in stage.remote:
        text = _("Another service claims it over the API.")
    elif stage.operation.is_a_function and not stage.undoes:
        text = _("It runs in its caller. What is left for later is in the %(lane)s lane.") % {"lane": lane}
    else:
        text = _("The %(lane)s lane, read from the table.") % {"lane": lane}
    if provider and provider.rate:
        rate = {"count": provider.rate.count, "span": span(provider.rate.period)}
        text += " " + _("At most %(count)d calls in %(span)s.") % rate
    elif provider and is_paced:
        text += " " + _("Paced at %(rate)s.") % {"rate": conf.options().bulk_rate}
    elif provider:
        text += " " + _("No rate limit.")
    if provider and provider.concurrency:
        text += " " + _("At most %(count)d at once.") % {"count": provider.concurrency}
    if provider and provider.accounts and (provider.rate or provider.concurrency or is_paced):
        text += " " + _("Each account has these limits to itself.")
    return text


def _call(stage: StageDefinition) -> str:
    provider, policy = stage.provider, stage.policy
    retries = {"count": policy.attempts, "span": span(retry_span(stage), at_most=True)}
    tries = _("Up to %(count)d attempts over %(span)s.") % retries
    values = {"provider": stage.provider_name, "deadline": span(policy.deadline)}
    if provider is None:
        return _("Local, within %(deadline)s.") % values + f" {tries}"
    values |= {"connect": span(provider.connect_timeout), "read": span(provider.read_timeout)}
    limits = _(
        "%(provider)s, after its marker commits: connect %(connect)s, read %(read)s, %(deadline)s in all."
    )
    if "send" in stage.remote:  # The service has timeouts of its own.
        limits = _("%(provider)s, after its marker commits: %(deadline)s in all.")
    if policy.dedupes_for:
        key = _("Its key is honoured for %(span)s.") % {"span": span(policy.dedupes_for)}
    else:
        key = _("It has no key, so while in doubt only an approved redo sends it again.")
    return f"{limits % values} {tries} {key}"


def _completion(stage: StageDefinition) -> str:
    policy = stage.policy
    if stage.child:
        return _("When all its children are done. A child that needs a person gets a case of its own.")
    if stage.provider is None:
        text = _("Recorded in the transaction that does it.") if stage.atomic else _("Recorded when it ends.")
    elif policy.has_lookup:
        looking = span(sum(policy.lookup_after), at_most=True)
        text = _("By its reply, or by lookups for %(span)s.") % {"span": looking}
    else:
        text = _("By its reply. It has no lookup.")
    if stage.provider and policy.settles_within:
        text += " " + _("Accepted work is given %(span)s.") % {"span": span(policy.settles_within)}
    if stage.provider and stage.provider.webhook:
        text += " " + _("Webhooks count too.")
    team = routing.team_name(stage.operation.team)
    return text + " " + _("Otherwise a case goes to %(team)s.") % {"team": team}
