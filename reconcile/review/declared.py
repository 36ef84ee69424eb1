"""Risks that show in the declarations and in the stages' source."""

from collections import defaultdict
from collections.abc import Iterator

from django.utils.translation import gettext as _

from reconcile.cases import routing
from reconcile.core.definitions import OperationDefinition, StageDefinition
from reconcile.review import coverage, source, trace
from reconcile.review.code import faults
from reconcile.review.code.rules.timeout_as_failure import ABSENT
from reconcile.review.risks import HIGH, LOW, MEDIUM, Risk, span
from reconcile.review.saved import Drill

# The longest timeouts, in seconds, that suit work for which a user waits.
CONNECT_AT_MOST, READ_AT_MOST = 2, 5


def risks(
    operation: OperationDefinition, drill: Drill | None, project: source.RunningProject
) -> Iterator[Risk]:
    for stage in operation.every_stage:
        yield from _in_its_source(stage, project)
        yield from _in_its_promises(stage)
        yield from _in_its_limits(stage)
    places = [source.place(stage.send) for stage in operation.stages.values()][:1]
    if not operation.team.strip():
        summary = _("It names no team, so its cases go to %(team)s.") % {"team": routing.team_name("")}
        yield Risk("no_team", MEDIUM, operation.name, summary, places, _("Give the Operation a team."))
    moving = [source.place(stage.send) for stage in operation.stages.values() if stage.amount]
    if moving and not operation.checks:
        summary = _("It moves money, and declares no check of its holds and ledger.")
        fix = _("Add an @operation.check that yields a sentence for each break.")
        yield Risk("no_ledger_check", MEDIUM, operation.name, summary, moving, fix)
    yield from _in_its_drills(operation, drill, places)


def _risk(
    stage: StageDefinition, code: str, severity: str, summary: str, fix: str, places: list[str] | None = None
) -> Risk:
    subject = f"{stage.operation.name}.{stage.name}"
    return Risk(
        code, severity, subject, summary, list(dict.fromkeys(places or [source.place(stage.send)])), fix
    )


def _in_its_source(stage: StageDefinition, project: source.RunningProject) -> Iterator[Risk]:
    found = defaultdict(list)
    for fault in project.faults(stage):
        code = "absent_on_error" if fault.cause and fault.cause.text == ABSENT else fault.rule
        # A retry or a handler is mended where it stands, and not at the call inside it.
        blamed = fault.cause.code if fault.cause and fault.is_mended_at_cause else fault.code
        found[code].append(faults.place(blamed))
    if stage.provider and (places := found["fresh_key"]):
        summary = _("It makes a fresh key or reference for each attempt, so a repeat is a second effect.")
        yield _risk(stage, "fresh_key", HIGH, summary, _("Use call.reference."), places)
    if places := found["absent_on_error"]:
        summary = _("Its lookup reports absent on an error, which would clear a redo of work that was done.")
        yield _risk(stage, "absent_on_error", HIGH, summary, _("Let the error rise."), places)
    if stage.provider and (places := found["timeout_as_failure"]):
        summary = _("It catches the timeout of a write, so an unknown outcome passes for a known one.")
        yield _risk(stage, "timeout_as_failure", HIGH, summary, _("Let the error rise."), places)
    if stage.provider and (places := found["unsafe_retry"]):
        summary = _("It retries by itself, so one attempt can send twice.")
        fix = _("Remove the retry. The engine retries what is safe.")
        yield _risk(stage, "own_retries", HIGH, summary, fix, places)
    if places := found["call_in_transaction"]:
        summary = _("It calls out inside a database transaction, and calls again after a rollback.")
        fix = _("Move the call to a stage with a provider.")
        yield _risk(stage, "call_in_transaction", HIGH, summary, fix, places)
    if places := found["no_timeout"]:
        summary = _("It makes a request with no timeout, which can arrive long after its attempt has ended.")
        fix = _("Use call.http, or pass timeout=call.time_left.")
        yield _risk(stage, "no_timeout", HIGH, summary, fix, places)


def _in_its_promises(stage: StageDefinition) -> Iterator[Risk]:
    provider, policy = stage.provider, stage.policy
    if provider is None:
        return
    weight = HIGH if stage.amount else MEDIUM
    if not policy.has_lookup and not policy.dedupes_for:
        summary = _("It has no lookup and no key, so a lost reply may be left for a person to settle.")
        fix = _("Add a lookup, or set dedupes_for if %(provider)s honours keys.")
        fix = _("Add a lookup.") if policy.hides_calls else fix  # Its key is never relied on.
        yield _risk(stage, "cannot_settle", weight, summary, fix % {"provider": provider.name})
    elif not policy.has_lookup:
        summary = _("It has no lookup, so a doubt that outlasts its key or its attempts may need a person.")
        yield _risk(stage, "no_lookup", LOW, summary, _("Add a lookup."))
    elif policy.lookup_lag is None:
        summary = _("Its provider declares no lookup_lag, so not finding an effect never proves it absent.")
        fix = _("Set lookup_lag to how long a new effect can stay hidden.")
        places = [source.place(stage.lookup_function or stage.send)]
        yield _risk(stage, "absence_unprovable", LOW, summary, fix, places)
    if (
        policy.attempts > 1
        and policy.dedupes_for
        and policy.dedupes_for < (retries := trace.retry_span(stage))
    ):
        spans = {"window": span(policy.dedupes_for), "retries": span(retries, at_most=True)}
        summary = _("Its key is honoured for %(window)s, which its retries (%(retries)s) can outlast.")
        fix = _("Lower attempts, backoff or the deadline.")
        yield _risk(stage, "key_window", weight, summary % spans, fix)
    if policy.has_lookup and policy.retention and policy.retention < sum(policy.lookup_after):
        spans = {"span": span(policy.retention)}
        summary = _("Its last lookups come after the provider has forgotten, at %(span)s.") % spans
        yield _risk(stage, "lookup_too_late", LOW, summary, _("Shorten lookup_after."))


def _in_its_limits(stage: StageDefinition) -> Iterator[Risk]:
    provider, bulk = stage.provider, stage.operation.lane == "bulk"
    if provider is None:
        return
    if bulk and not provider.rate:
        summary = _("It is bulk work on a provider with no rate, so no quota is kept for interactive work.")
        fix = _("Set rate on %(provider)s.") % {"provider": provider.name}
        yield _risk(stage, "no_rate", MEDIUM, summary, fix)
    connect, read = (
        min(wait, stage.policy.deadline) for wait in (provider.connect_timeout, provider.read_timeout)
    )
    if (connect > CONNECT_AT_MOST or read > READ_AT_MOST) and not bulk and "send" not in stage.remote:
        spans = {"connect": span(connect), "read": span(read)}
        summary = _("It is interactive, and may wait %(connect)s to connect and %(read)s to read.") % spans
        fix = _("Where a user waits, keep connect_timeout to 2 s and read_timeout to 5 s.")
        yield _risk(stage, "long_timeout", LOW, summary, fix)


def _in_its_drills(operation: OperationDefinition, drill: Drill | None, places: list[str]) -> Iterator[Risk]:
    name, results = operation.name, trace.drilled(operation, drill)
    again = _("Run: reconcile drill %(name)s") % {"name": name}
    if why := coverage.why_not_drilled(operation):
        is_remote = any(stage.remote for stage in operation.stages.values())
        fix = _("Test that service's own retries.") if is_remote else _("Give the Operation samples.")
        yield Risk("not_drilled", LOW, name, _("No drill can cover it.") + f" {why}", places, fix)
    elif drill and all(result.status == coverage.NOT_APPLICABLE for result in results):
        yield Risk("not_drilled", LOW, name, _("The saved drill left it out."), places, again)
    elif any(result.fingerprint != coverage.fingerprint(operation) for result in results):
        summary = _("Its stages have changed since the saved drill.")
        yield Risk("not_drilled", LOW, name, summary, places, again)
    else:
        applying = {test for stage in operation.stages.values() for test in coverage.tests_for(stage)}
        if drill and (missed := applying - {result.test for result in results}):
            tests = ", ".join(sorted(coverage.NAMES[test] for test in missed))
            summary = _("The saved drill did not run %(tests)s.") % {"tests": tests}
            yield Risk("not_drilled", LOW, name, summary, places, again)
        for result in results:
            if failures := [finding for finding in result.findings if finding.status == coverage.FAILED]:
                stages = filter(None, (operation.stages.get(finding.stage) for finding in failures))
                evidence = list(dict.fromkeys(source.place(stage.send) for stage in stages)) or places
                summary = _("It failed %(test)s.") % {"test": result.test_name} + f" {failures[0].text}"
                yield Risk("drill_failed", HIGH, name, summary, evidence, _("Mend the stage.") + f" {again}")
