"""What applying a row does: evidence for the engine, a finding for a person, or both.

Tokens and keys come from what a row says, never from which file it is in. That is why the same or an
overlapping file changes nothing when it is applied again.
"""

import hashlib
import json
from collections import Counter
from collections.abc import Callable, Sequence

from django.db import transaction
from django.utils import translation

from reconcile.cases import findings, routing
from reconcile.core import registry
from reconcile.core.reasons import _
from reconcile.core.states import Source
from reconcile.db import clock
from reconcile.engine import evidence
from reconcile.engine.batch import locked_batch
from reconcile.models import Evidence, Stage
from reconcile.models.cases import Case
from reconcile.models.statements import Statement
from reconcile.outcomes import Accepted, Done, Outcome, Rejected, Unknown
from reconcile.statements import storage
from reconcile.statements.judging import judge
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


def token_of(row: MatchedRow) -> str:
    return _digest(row.our_reference, row.provider_ref, row.meaning, abs(row.amount or 0), row.currency)


def key_of(statement: Statement, row: MatchedRow) -> str:
    if row.stage and row.group != Group.ONLY_PROVIDER:
        return _digest(statement.provider, row.stage, row.our_reference, row.verdict, row.provider_ref)
    identity = row.provider_ref or (row.reference, row.at)
    return _digest(statement.provider, statement.tenant, identity, row.amount, row.currency)


def news(statement: Statement, rows: Sequence[MatchedRow]) -> list[MatchedRow]:
    """The rows that no earlier statement has already brought."""
    stages = [row.stage for row in rows if row.stage]
    told = Evidence.objects.filter(stage_id__in=stages, source=Source.STATEMENT)
    tokens = set(told.values_list("stage_id", "token"))
    keys = [key_of(statement, row) if VERDICTS[row.verdict].case else "" for row in rows]
    opened = {"", *Case.objects.filter(key__in=keys).exclude(key="").values_list("key", flat=True)}
    return [
        row
        for row, key in zip(rows, keys, strict=True)
        if key not in opened or (VERDICTS[row.verdict].evidence and (row.stage, token_of(row)) not in tokens)
    ]


def carry_out(statement_id: int, may_go_on: Callable[[], bool] = lambda: True) -> bool:
    """A part in each transaction, so that it resumes after a crash. False if it stopped with parts to do."""
    while True:
        with transaction.atomic():
            found = Statement.objects.select_for_update().filter(id=statement_id)
            if not (statement := found.filter(state=Statement.State.APPLYING).first()):
                return True
            counts = apply(statement, storage.rows_in(statement, storage.PLAN, statement.done))
            statement.applied = Counter(statement.applied) + counts
            statement.done += 1
            if statement.done >= statement.total:
                # The file may hold personal data that was never read, and is of no more use.
                statement.state, statement.applied_at = Statement.State.APPLIED, clock.now()
                statement.has_file, statement.header = False, {}
                statement.parts.filter(kind=storage.FILE).delete()
            statement.save()
        if statement.state == Statement.State.APPLYING and not may_go_on():
            return False


def apply(statement: Statement, rows: Sequence[MatchedRow]) -> Counter[str]:
    """Counts the `evidence` added, the `findings` opened, and the rows `left_out` as out of date."""
    with transaction.atomic(), translation.override(None):
        with locked_batch() as batch:
            batch.lock_stages({row.stage for row in rows if row.stage})
            fresh = [row for row in rows if not row.stage or _still_holds(row, batch.stages.get(row.stage))]
            reports = [_report(statement, row) for row in fresh if VERDICTS[row.verdict].evidence]
            taken = evidence.take_locked(batch, reports)
        opened = findings.open_many(_finding(statement, row) for row in fresh if VERDICTS[row.verdict].case)
    added, repeats = taken.count(evidence.Taken.TAKEN), taken.count(evidence.Taken.REPEAT)
    left_out = len(rows) - len(fresh) + len(taken) - added - repeats
    return Counter(evidence=added, findings=len(opened), left_out=left_out)


def _still_holds(row: MatchedRow, stage: Stage | None) -> bool:
    """That an effect exists stays true. That a try failed, or is not listed, may have been overtaken."""
    if stage is None:
        return False
    if row.group == Group.ONLY_HERE:
        return (stage.state, stage.reference) == (row.our_state, row.our_reference)
    if row.meaning == FAILED and VERDICTS[row.verdict].evidence:
        return judge(row._replace(our_state=stage.state), stage.facts, False) == row.verdict
    return True


def _report(statement: Statement, row: MatchedRow) -> evidence.Report:
    provider_ref = row.provider_ref or None
    outcome: Outcome
    if row.group == Group.ONLY_HERE:
        outcome = Unknown("")  # Never `Absent`: a file may be filtered, late or incomplete.
        reason = _("Statement %(number)s does not list it, which proves nothing.", number=statement.id)
    elif row.meaning == FAILED:
        reason = _(
            "Statement %(number)s, row %(row)s, says that it failed.", number=statement.id, row=row.row
        )
        outcome = Rejected(reason, provider_ref=provider_ref)
    else:
        sign = -1 if (row.our_amount or 0) < 0 else 1
        amount = None if row.amount is None else sign * abs(row.amount)
        kind = Done if row.meaning == DONE else Accepted
        outcome = kind(provider_ref=provider_ref, amount=amount, currency=row.currency or None)
        reason = _("Statement %(number)s, row %(row)s, lists it.", number=statement.id, row=row.row)
    actor, token = statement.applied_by, token_of(row)
    return evidence.Report(row.stage or 0, outcome, Source.STATEMENT, actor, token, row.our_reference, reason)


def _finding(statement: Statement, row: MatchedRow) -> findings.Finding:
    amount, currency = (row.amount, row.currency) if row.row else (row.our_amount, row.our_currency)
    place = _("Statement %(number)s", number=statement.id)
    if row.row:
        place = _("%(place)s, row %(row)s", place=place, row=row.row)
    if name := row.provider_ref or row.reference or row.our_provider_ref or row.our_reference:
        place = _("%(place)s (%(name)s)", place=place, name=name[:200])
    return findings.Finding(
        key_of(statement, row),
        _REASONS[row.group],
        summary=_("%(place)s: %(reason)s", place=place, reason=VERDICTS[row.verdict].text),
        tenant=statement.tenant,
        team="" if row.stage else routing.team_of_provider(statement.provider),
        provider=statement.provider,
        stage_id=row.stage,
        amount=amount and abs(amount),
        currency=currency if amount is not None else "",
        details={"statement": statement.id, "row": row.row, "verdict": row.verdict},
    )


def definitions_on(provider: str) -> list[str]:
    """The names of the operations that call this provider."""
    stages = registry.handlers.values()
    return sorted({stage.operation.name for stage in stages if stage.provider_name == provider})
