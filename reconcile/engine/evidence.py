"""Replies, lookups, webhooks, statements and people all come in here."""

import json
from collections.abc import Iterable
from dataclasses import dataclass, replace
from enum import StrEnum
from itertools import islice

from reconcile import conf
from reconcile.engine.unit import Unit, unit_of_work
from reconcile.models import Alias, Evidence, Stage
from reconcile.outcomes import Absent, Accepted, Done, Mismatch, Outcome, Rejected, Retry, Unknown
from reconcile.redaction import scrub, scrub_json
from reconcile.states import Source

MAX_DETAILS_BYTES = 16_384
CHUNK = 200


class Taken(StrEnum):
    TAKEN = "taken"
    REPEAT = "repeat"  # Its token was seen before.
    FOREIGN = "foreign"  # It is of another account, mode or tenant.
    UNREADABLE = "unreadable"  # This release does not know the stage. Offer it again later.
    GONE = "gone"


@dataclass(frozen=True)
class Report:
    stage_id: int
    outcome: Outcome
    source: Source
    actor: str = ""
    token: str = ""
    reference: str = ""  # The reference that it speaks of, if not the stage's present one.
    reason: str = ""


def take(report: Report) -> Taken:
    return take_many([report])[0]


def take_many(reports: Iterable[Report]) -> list[Taken]:
    """Evidence from outside a worker's own calls. It joins the caller's transaction, if there is one."""
    answers, remaining = [], iter(reports)
    while chunk := list(islice(remaining, CHUNK)):
        with unit_of_work() as unit:
            unit.lock_stages({report.stage_id for report in chunk})
            tokens = {report.token for report in chunk if report.token}
            earlier = Evidence.objects.filter(stage_id__in=unit.stages, token__in=tokens)
            seen = set(earlier.values_list("stage_id", "token"))
            answers += [_take(unit, report, seen) for report in chunk]
    return answers


def _take(unit: Unit, report: Report, seen: set[tuple[int, str]]) -> Taken:
    stage = unit.stages.get(report.stage_id)
    if stage is None:
        return Taken.GONE
    if stage.definition is None:
        return Taken.UNREADABLE
    if report.token and (stage.id, report.token) in seen:
        return Taken.REPEAT
    if foreign(stage, report.outcome):
        return Taken.FOREIGN
    seen.add((stage.id, report.token))
    apply(
        unit,
        stage,
        report.outcome,
        report.source,
        reference=report.reference,
        reason=report.reason,
        actor=report.actor[:200],
        token=report.token,
    )
    return Taken.TAKEN


def foreign(stage: Stage, outcome: Outcome) -> str:
    """Why the outcome cannot be about this stage, or ""."""
    if outcome.tenant is not None and str(outcome.tenant) != stage.tenant:
        return "It belongs to another tenant."
    if outcome.account is not None and stage.account and outcome.account != stage.account:
        return "It belongs to another account."
    if outcome.live is not None:
        provider = stage.definition.provider if stage.definition else None
        live = provider.live if provider and provider.live is not None else conf.options().production
        if outcome.live != live:
            return f"It comes from {'live' if outcome.live else 'test'} mode."
    return ""


def compared(stage: Stage, outcome: Outcome) -> Outcome:
    """The outcome, or a `Mismatch` where it reports other money than the stage was to move."""
    if stage.amount is None or not isinstance(outcome, Done | Accepted):
        return outcome
    expected = {"amount": stage.amount, "currency": stage.currency}
    found = {
        "amount": stage.amount if outcome.amount is None else outcome.amount,
        "currency": str(outcome.currency or stage.currency).upper(),
    }
    if found == expected:
        return outcome
    return Mismatch(
        "The provider reports another amount or currency.",
        expected=expected,
        found=found,
        provider_ref=outcome.provider_ref,
        request_id=outcome.request_id,
        details=outcome.details,
    )


def apply(
    unit: Unit,
    stage: Stage,
    outcome: Outcome,
    source: str,
    *,
    reference: str = "",
    reason: str = "",
    observed: float = 0,
    attempt: int = 0,
    **columns: object,
) -> None:
    if why := foreign(stage, outcome):
        outcome = Unknown(f"The answer is not about this stage. {why}", request_id=outcome.request_id)
    outcome = compared(stage, outcome)
    provider_ref = scrub(str(outcome.provider_ref))[:200] if outcome.provider_ref is not None else ""
    if provider_ref != (outcome.provider_ref or ""):
        outcome = replace(outcome, provider_ref=provider_ref)
    reference, facts = reference or stage.reference, unit.edit(stage)
    if provider_ref and provider_ref != stage.provider_ref:
        if (
            not stage.provider_ref
            and reference == stage.reference
            and not isinstance(outcome, Unknown | Retry)
        ):
            stage.provider_ref = provider_ref
        elif provider_ref not in facts.effects.get(reference, ()):
            unit.remember(stage, provider_ref, reference)
    at = observed if observed and isinstance(outcome, Absent) else unit.time
    facts.learn(outcome, source, reference, at, attempt)

    details = _details(outcome)
    reason = reason or str(getattr(outcome, "reason", ""))
    if stage.operation.erased_at:  # Late news must not bring content back.
        details, reason = {}, ""
    if isinstance(outcome, Done):
        stage.result = {**stage.result, **details}
    elif isinstance(outcome, Accepted):
        stage.result = {**details, **stage.result}
    elif reason and (attempt or isinstance(outcome, Rejected | Mismatch)):
        stage.last_error = scrub(reason)[:500]
    unit.note(
        stage,
        outcome.kind,
        source,
        reason,
        attempt=attempt,
        reference=reference,
        provider_ref=provider_ref,
        request_id=scrub(str(outcome.request_id))[:200] if outcome.request_id else "",
        details=details,
        **columns,
    )


def _details(outcome: Outcome) -> dict[str, object]:
    details = outcome.details if isinstance(outcome.details, dict) else {"details": outcome.details}
    if isinstance(outcome, Mismatch):
        details = {**details, "expected": outcome.expected, "found": outcome.found}
    if not details:
        return {}
    details = scrub_json(details)
    if len(json.dumps(details)) > MAX_DETAILS_BYTES:
        return {"left_out": f"The details were larger than {MAX_DETAILS_BYTES:,} bytes."}
    return details


def find_stages(provider: str, reference: str = "", provider_ref: str = "") -> list[tuple[int, str]]:
    """The stages that our reference, or else the provider's id, names; each with the reference meant."""
    stages, aliases = Stage.objects.filter(provider=provider), Alias.objects.filter(stage__provider=provider)
    for column, value in (("reference", reference), ("provider_ref", provider_ref)):
        if value and "\0" not in value:
            found = list(
                stages.filter(**{column: value}).exclude(**{column: ""}).values_list("id", "reference")
            )
            found = found or list(aliases.filter(value=value).values_list("stage_id", "reference").distinct())
            if found:
                return found
    return []
