"""Replies, lookups, webhooks, statements and people all come in here."""

import json
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from enum import StrEnum
from itertools import islice
from typing import Any

from reconcile import conf
from reconcile.core import attempt_logs, reasons
from reconcile.core.attempt_logs import AttemptLog
from reconcile.core.identity import MAX_TEXT
from reconcile.core.reasons import _
from reconcile.core.redaction import scrub, scrub_json, seal
from reconcile.core.states import Source
from reconcile.core.transitions import Cause
from reconcile.db.bulk import Row
from reconcile.engine import listeners
from reconcile.engine.batch import StageBatch, locked_batch
from reconcile.models import Alias, Evidence, Stage
from reconcile.outcomes import Absent, Accepted, Done, Mismatch, Outcome, Rejected, Retry, Unknown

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
        with locked_batch() as batch:
            batch.lock_stages({report.stage_id for report in chunk})
            answers += take_locked(batch, chunk)
    return answers


def take_locked(batch: StageBatch, reports: list[Report]) -> list[Taken]:
    """Like `take_many`, for stages that the batch already holds."""
    seen = _tokens_seen(reports) | {(row["stage_id"], row.get("token", "")) for row in batch.evidence}
    return [_take(batch, report, seen) for report in reports]


def _tokens_seen(reports: list[Report]) -> set[tuple[int, str]]:
    tokens = {report.token for report in reports if report.token}
    if not tokens:
        return set()
    earlier = Evidence.objects.filter(stage_id__in={report.stage_id for report in reports}, token__in=tokens)
    return set(earlier.values_list("stage_id", "token"))


def unread(stages: list[Stage]) -> list[Report]:
    """Evidence about these stages that is stored, and that they have not yet taken."""
    by_id = {stage.id: stage for stage in stages if stage.provider}
    reports = [report for source in listeners.unread for report in source([*by_id.values()])] if by_id else []
    seen = _tokens_seen(reports)
    return [
        report
        for report in reports
        if (report.stage_id, report.token) not in seen and not foreign(by_id[report.stage_id], report.outcome)
    ]


def _take(batch: StageBatch, report: Report, seen: set[tuple[int, str]]) -> Taken:
    stage = batch.stages.get(report.stage_id)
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
        batch,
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
        return _("It belongs to another tenant.")
    if outcome.account is not None and stage.account and outcome.account != stage.account:
        return _("It belongs to another account.")
    if outcome.live is not None:
        provider = stage.definition.provider if stage.definition else None
        live = provider.live if provider and provider.live is not None else conf.options().production
        if outcome.live != live:
            return _("It comes from live mode.") if outcome.live else _("It comes from test mode.")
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
        _("The provider reports another amount or currency."),
        expected=expected,
        found=found,
        provider_ref=outcome.provider_ref,
        request_id=outcome.request_id,
        details=outcome.details,
    )


def apply(batch: StageBatch, stage: Stage, outcome: Outcome, source: str, **how: Any) -> None:
    """Take in one outcome, and move the stage to where its facts now put it."""
    row = learn(batch, stage, outcome, source, **how)
    batch.advance(stage, Cause.RULING if source == Source.PERSON else Cause.EVIDENCE)
    row["state_after"] = stage.state


def learn(
    batch: StageBatch,
    stage: Stage,
    outcome: Outcome,
    source: str,
    *,
    reference: str = "",
    reason: str = "",
    observed: float = 0,
    attempt: int = 0,
    present: bool = False,
    log: AttemptLog | None = None,
    **columns: object,
) -> Row:
    """Take in one outcome, and return its row of evidence. Follow with `StageBatch.advance`."""
    if why := foreign(stage, outcome):
        batch.edit(stage).sighted |= isinstance(outcome, Done | Accepted)  # It came under our reference.
        why = _("The answer is not about this stage. %(reason)s", reason=why)
        outcome = Unknown(why, request_id=outcome.request_id)
    if reference not in stage.facts.earlier_input:  # Such an effect gets a case, whatever its amount.
        outcome = compared(stage, outcome)
    whole_id = seal(str(outcome.provider_ref)) if outcome.provider_ref is not None else ""
    provider_ref = whole_id[:MAX_TEXT]
    if provider_ref != (outcome.provider_ref or ""):
        outcome = replace(outcome, provider_ref=provider_ref)
    reference, facts = reference or stage.reference, batch.edit(stage)
    known_under = [under for under, ids in facts.effects.items() if provider_ref and provider_ref in ids]
    if isinstance(outcome, Rejected) and not attempt and known_under and reference not in known_under:
        reference = known_under[0]  # An earlier try's failure must not be counted again for a redo.
    if provider_ref and provider_ref != stage.provider_ref:
        if (
            not stage.provider_ref
            and reference == stage.reference
            and not isinstance(outcome, Unknown | Retry)
        ):
            stage.provider_ref = provider_ref
        elif provider_ref not in facts.effects.get(reference, ()):
            batch.add_alias(stage, provider_ref, reference)
    at = observed if observed and isinstance(outcome, Absent) else batch.time
    final = stage.definition is not None and stage.definition.policy.failures_are_final
    facts.learn(outcome, source, reference, at, attempt, present=present, final=final)

    details, result = attempt_logs.without_log(_details(outcome, scrub)), _details(outcome, seal)
    if log:
        details[attempt_logs.KEY] = log.dump()
    if whole_id != provider_ref:
        result["provider_ref"] = whole_id
    reason = reason or str(getattr(outcome, "reason", ""))
    if stage.operation.erased_at:  # Late news must not bring content back.
        details, result, reason = {}, {}, ""
    if isinstance(outcome, Done):
        stage.result = {**stage.result, **result}
    elif isinstance(outcome, Accepted):
        stage.result = {**result, **stage.result}
    elif reason and (attempt or isinstance(outcome, Rejected | Mismatch)):
        stage.last_error, stage.last_error_code = reasons.dump(reason)
    return batch.evidence_row(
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


def _details(outcome: Outcome, hide: Callable[[str], str]) -> dict[str, object]:
    details = outcome.details if isinstance(outcome.details, dict) else {"details": outcome.details}
    if isinstance(outcome, Mismatch):
        details = {**details, "expected": outcome.expected, "found": outcome.found}
    if not details:
        return {}
    details = scrub_json(details, hide=hide)
    if len(json.dumps(details)) > MAX_DETAILS_BYTES:
        return {"left_out": f"The details were larger than {MAX_DETAILS_BYTES:,} bytes."}
    return details


def find_stages(
    provider: str, reference: str = "", provider_ref: str = "", account: str | None = None
) -> list[tuple[int, str]]:
    """The stages that our reference, or else the provider's id, names; each with the reference meant."""
    stages, aliases = Stage.objects.filter(provider=provider), Alias.objects.filter(stage__provider=provider)
    if account is not None:
        stages, aliases = stages.filter(account=account), aliases.filter(stage__account=account)
    for column, value in (("reference", reference), ("provider_ref", provider_ref)):
        if value and "\0" not in value:
            found = list(
                stages.filter(**{column: value}).exclude(**{column: ""}).values_list("id", "reference")
            )
            found = found or list(aliases.filter(value=value).values_list("stage_id", "reference").distinct())
            if found:
                return found
    return []
