"""Undoes what applying a statement did, a part of its plan at a time."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from django.db import transaction
from django.utils import translation

from reconcile.cases import findings
from reconcile.core.reasons import _
from reconcile.db import clock
from reconcile.engine import withdrawal
from reconcile.engine.batch import StageBatch, locked_batch
from reconcile.models import Evidence
from reconcile.models.cases import Case
from reconcile.models.statements import Statement
from reconcile.outcomes import Rejected, Unknown
from reconcile.proposals import withdrawals
from reconcile.statements import mappings, others, plans, row_findings, storage, unapplied
from reconcile.statements.verdicts import MatchedRow

State = Statement.State
MOST_PARTS_FORESEEN = 10
MOST_ROWS_AT_ONCE = 20_000


@dataclass
class Forecast(withdrawals.Forecast):
    evidence: int = 0
    findings: int = 0
    rows_seen: int = 0  # If not 0, the plan is longer, and only its first rows were tried.


def forecast(statement: Statement) -> Forecast:
    """It changes nothing."""
    parts = statement.summary["plan"]["parts"]
    seen: set[int] = set()
    found = Forecast(findings=row_findings.open_of(statement).count())
    found.may_be_fewer = others.since(statement).exists()
    for number in range(min(parts, MOST_PARTS_FORESEEN)):
        rows = storage.rows_in(statement, storage.PLAN, number)
        found.rows_seen += len(rows) if parts > MOST_PARTS_FORESEEN else 0
        rows = [row for row in rows if row.stage not in seen]
        seen |= _stage_ids(rows)
        batch, said = withdrawals.trial_batch(_stage_ids(rows)), _evidence_of(statement, rows)
        listed = _listed(batch, said, row_findings.open_among(statement, rows))
        results = withdrawal.withdraw(batch, said, "", "")
        found.add(batch, results, listed)
        found.evidence += _taken_back(results)
    return found


def has_much_to_read(statement: Statement) -> bool:
    """The rows of every later statement are searched."""
    rows = others.since(statement).values_list("summary__rows", flat=True)
    return sum(rows) > MOST_ROWS_AT_ONCE


def carry_out(statement_id: int, may_go_on: Callable[[], bool] = lambda: True) -> bool:
    """Like `plans.carry_out`, it resumes after a crash, and is false if it stopped with parts to do."""
    same = None
    while True:
        with transaction.atomic(), translation.override(None):
            found = Statement.objects.select_for_update().filter(id=statement_id)
            if not (statement := found.filter(state=State.WITHDRAWING).first()):
                return True
            same = same or others.SameRows(statement)
            counts = _undo(statement, storage.rows_in(statement, storage.PLAN, statement.done), same)
            statement.withdrawn = Counter(statement.withdrawn) + counts
            statement.done += 1
            if statement.done >= statement.total:
                statement.state, statement.withdrawn_at = State.WITHDRAWN, clock.now()
                mappings.forget_choices_of(statement)
            statement.save()
        if statement.state == State.WITHDRAWING and not may_go_on():
            return False


def _undo(statement: Statement, rows: list[MatchedRow], same: others.SameRows) -> Counter[str]:
    actor, reason = statement.withdrawn_by, _("Statement %(number)s was withdrawn.", number=statement.id)
    same.lock()
    with locked_batch() as batch:
        batch.lock_stages(_stage_ids(rows))
        of_the_work = Case.objects.filter(operation_id__in=list(batch.stages_of))
        had_before = of_the_work.count()
        said, cases = _evidence_of(statement, rows), row_findings.open_among(statement, rows)
        results = withdrawal.withdraw(batch, said, actor, reason)
        changed = {result.stage.id for result in results if result.changed}
        same.give_evidence(batch, changed, said)
        held = withdrawal.finish(batch, results, actor)
        left = withdrawals.leftovers(batch, results, held, _listed(batch, said, cases))
        left += [withdrawals.Leftover(stage, "agreed") for stage in same.unrecorded_failures(batch, changed)]
    opened = of_the_work.count() - had_before  # For stages that are in doubt again.
    keys = {case.key for case in cases}
    closed = findings.clear(Case.objects.filter(id__in=[case.id for case in cases]), actor)
    opened += same.open_findings(keys)
    opened += withdrawals.open_cases(left, f"statement {statement.id}", {"statement": statement.id})
    return Counter(evidence=_taken_back(results), findings=closed, cases=opened)


def _taken_back(results: list[withdrawal.Withdrawal]) -> int:
    return sum(len(result.evidence) for result in results if result.judged)


def _stage_ids(rows: Iterable[MatchedRow]) -> set[int]:
    return {row.stage for row in rows if row.stage}


def _evidence_of(statement: Statement, rows: list[MatchedRow]) -> list[Evidence]:
    said = plans.evidence_on(_stage_ids(rows))
    return [each for each in said if plans.statement_id_of(each.token, each.reason) == statement.id]


def _listed(batch: StageBatch, said: list[Evidence], cases: list[Case]) -> set[int]:
    """The stages of which the statement showed an effect, and nobody has said otherwise."""
    listed = {each.stage_id for each in said if each.kind not in (Rejected.kind, Unknown.kind)}
    for case in cases:
        stage = batch.stages_of.get(case.operation_id or 0, {}).get(case.stage_name)
        if stage and unapplied.shows_an_effect(case.details):
            listed.add(stage.id)
    return listed
