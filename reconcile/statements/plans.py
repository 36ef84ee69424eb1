"""What applying a line does: evidence for the engine, a finding for a person, or both.

Tokens and keys come from what a row says, never from which file it is in. That is why the same or an
overlapping file changes nothing when it is applied again.
"""

import hashlib
import json
from collections import Counter
from collections.abc import Sequence

from django.db import transaction
from django.utils import translation

from reconcile.cases import findings, routing
from reconcile.core import registry
from reconcile.core.states import Source
from reconcile.engine import evidence
from reconcile.engine.batch import locked_batch
from reconcile.models import Evidence, Stage
from reconcile.models.cases import Case
from reconcile.models.statements import Statement
from reconcile.outcomes import Accepted, Done, Outcome, Rejected, Unknown
from reconcile.statements.judging import judge
from reconcile.statements.sets import among
from reconcile.statements.verdicts import VERDICTS, Group, MatchedRow
from reconcile.tabular.statuses import DONE, FAILED

_REASONS = {
    Group.DIFFERS: "differs",
    Group.TWICE: "twice_at_provider",
    Group.ONLY_PROVIDER: "only_at_provider",
    Group.ONLY_HERE: "only_here",
}


def _digest(*values: object) -> str:
    return "statement:" + hashlib.sha256(json.dumps(values).encode()).hexdigest()[:40]


def token_of(line: MatchedRow) -> str:
    money = abs(line.amount or 0), line.currency
    return _digest(line.our_reference, line.provider_ref, line.meaning, *money)


def key_of(statement: Statement, line: MatchedRow) -> str:
    if line.stage and line.group != Group.ONLY_PROVIDER:
        return _digest(statement.provider, line.stage, line.our_reference, line.verdict, line.provider_ref)
    identity = line.provider_ref or (line.reference, line.at)
    return _digest(statement.provider, statement.tenant, identity, line.amount, line.currency)


def news(statement: Statement, lines: Sequence[MatchedRow]) -> list[MatchedRow]:
    """The lines that no earlier statement has already brought."""
    stages = among([line.stage for line in lines if line.stage], "bigint")
    told = Evidence.objects.filter(stage_id__in=stages, source=Source.STATEMENT)
    tokens = set(told.values_list("stage_id", "token"))
    keys = [key_of(statement, line) if VERDICTS[line.verdict].case else "" for line in lines]
    opened = {"", *Case.objects.filter(key__in=among(keys)).exclude(key="").values_list("key", flat=True)}
    return [
        line
        for line, key in zip(lines, keys, strict=True)
        if key not in opened
        or (VERDICTS[line.verdict].evidence and (line.stage, token_of(line)) not in tokens)
    ]


def stages_listed(lines: Sequence[MatchedRow]) -> list[int]:
    """Those whose effect may exist, by these lines."""
    standing = [line for line in lines if line.row and line.meaning != FAILED]
    return [line.stage for line in standing if line.stage and line.group != Group.ONLY_PROVIDER]


def apply(statement: Statement, lines: Sequence[MatchedRow]) -> Counter[str]:
    """Counts the `evidence` added, the `findings` opened, and the lines `left_out` as out of date."""
    with transaction.atomic(), translation.override(None):
        with locked_batch() as batch:
            batch.lock_stages({line.stage for line in lines if line.stage})
            fresh = [
                line for line in lines if not line.stage or _still_holds(line, batch.stages.get(line.stage))
            ]
            reports = [_report(statement, line) for line in fresh if VERDICTS[line.verdict].evidence]
            taken = evidence.take_locked(batch, reports)
        opened = findings.open_many(
            _finding(statement, line) for line in fresh if VERDICTS[line.verdict].case
        )
    added, repeats = taken.count(evidence.Taken.TAKEN), taken.count(evidence.Taken.REPEAT)
    return Counter(
        evidence=added, findings=len(opened), left_out=len(lines) - len(fresh) + len(taken) - added - repeats
    )


def _still_holds(line: MatchedRow, stage: Stage | None) -> bool:
    """That an effect exists stays true. That a try failed, or is not listed, may have been overtaken."""
    if stage is None:
        return False
    if line.group == Group.ONLY_HERE:
        return (stage.state, stage.reference) == (line.our_state, line.our_reference)
    if line.meaning == FAILED and VERDICTS[line.verdict].evidence:
        return judge(line._replace(our_state=stage.state), stage.facts, False) == line.verdict
    return True


def _report(statement: Statement, line: MatchedRow) -> evidence.Report:
    provider_ref = line.provider_ref or None
    outcome: Outcome
    if line.group == Group.ONLY_HERE:
        outcome = Unknown("")  # Never `Absent`: a file may be filtered, late or incomplete.
        reason = f"Statement {statement.id} does not list it, which proves nothing."
    elif line.meaning == FAILED:
        reason = f"Statement {statement.id}, row {line.row}, says that it failed."
        outcome = Rejected(reason, provider_ref=provider_ref)
    else:
        sign = -1 if (line.our_amount or 0) < 0 else 1
        amount = None if line.amount is None else sign * abs(line.amount)
        kind = Done if line.meaning == DONE else Accepted
        outcome = kind(provider_ref=provider_ref, amount=amount, currency=line.currency or None)
        reason = f"Statement {statement.id}, row {line.row}, lists it."
    return evidence.Report(
        line.stage or 0,
        outcome,
        Source.STATEMENT,
        statement.applied_by,
        token_of(line),
        line.our_reference,
        reason,
    )


def _finding(statement: Statement, line: MatchedRow) -> findings.Finding:
    amount, currency = (line.amount, line.currency) if line.row else (line.our_amount, line.our_currency)
    name = line.provider_ref or line.reference or line.our_provider_ref or line.our_reference
    place = f"Statement {statement.id}" + (f", row {line.row}" if line.row else "")
    return findings.Finding(
        key_of(statement, line),
        _REASONS[line.group],
        summary=f"{place}{f' ({name[:200]})' if name else ''}: {VERDICTS[line.verdict].text}",
        tenant=statement.tenant,
        team="" if line.stage else routing.team_of_provider(statement.provider),
        provider=statement.provider,
        stage_id=line.stage,
        amount=amount and abs(amount),
        currency=currency if amount is not None else "",
        details={"statement": statement.id, "row": line.row, "verdict": line.verdict},
    )


def definitions_on(provider: str) -> list[str]:
    """The names of the operations that call this provider."""
    return sorted(
        {stage.operation.name for stage in registry.handlers.values() if stage.provider_name == provider}
    )
