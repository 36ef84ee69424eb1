"""Rows of other statements that added nothing, only because evidence that is now withdrawn said the same."""

from collections import Counter, defaultdict
from collections.abc import Iterable

from django.db.models import Q, QuerySet

from reconcile.engine.batch import StageBatch
from reconcile.models import Evidence, Stage
from reconcile.models.statements import Statement
from reconcile.statements import plans, row_findings, storage
from reconcile.statements.judging import judge
from reconcile.statements.verdicts import Group, MatchedRow, StageSummary
from reconcile.tabular.statuses import ACCEPTED, DONE, FAILED

_IN_FORCE = (Statement.State.APPLIED, Statement.State.AGREED)
_UNAPPLIED = Q(state__in=(Statement.State.PREVIEW, Statement.State.APPLYING))
_SHOW_THE_EFFECT = ("happened", "taken", "status", "other_id", "duplicate", "repeated")  # Verdicts.


def since(statement: Statement, corrected: Iterable[int] = ()) -> "QuerySet[Statement]":
    """Those applied since or still to be, and the earlier ones whose findings it corrected."""
    later = Q(applied_at__gte=statement.applied_at) | Q(id__in=set(corrected))
    return _matched(statement.provider, later).exclude(id=statement.id)


def _matched(provider: str, applied: Q) -> "QuerySet[Statement]":
    found = Statement.objects.filter(provider=provider, pruned=False)
    return found.filter(Q(applied, state__in=_IN_FORCE) | _UNAPPLIED).order_by("applied_at", "id")


def agreed_with(ruling: Evidence, stage: Stage) -> bool:
    """Whether a row agreed with the stage while the ruling counted, and does not without it."""
    found = _matched(stage.provider, Q(applied_at__gte=ruling.at)).filter(tenant__in=["", stage.tenant])
    rows = (row for other in found for row in storage.rows_about(other, Group.AGREED, stage.id))
    return any(row.verdict == "agreed" and _differs(row, stage) for row in rows)


class SameRows:
    """They count in the place of a statement that is withdrawn."""

    def __init__(self, statement: Statement) -> None:
        # Both are by the id of the other statement.
        self._of_stages: defaultdict[int, list[MatchedRow]] = defaultdict(list)
        self._of_findings: defaultdict[int, list[MatchedRow]] = defaultdict(list)
        self._failures: list[MatchedRow] = []
        self._locked: list[Statement] = []
        cases = dict(row_findings.open_of(statement).values_list("key", "details"))
        corrected = (number for details in cases.values() for number in details.get("earlier", ()))
        found = list(since(statement, corrected))
        stage_ids = (
            {row.stage for row in storage.rows_of(statement, [storage.PLAN]) if row.stage} if found else ()
        )
        for other in found:
            for row in storage.rows_of(other):
                if row.stage in stage_ids and (row.verdict == "agreed" or row.gives_evidence):
                    if row.meaning in (DONE, ACCEPTED):
                        self._of_stages[other.id].append(row)
                    elif row.meaning == FAILED:
                        self._failures.append(row)
                if row.opens_a_case and row_findings.shares_a_key(other, row, cases):
                    self._of_findings[other.id].append(row)

    def lock(self) -> None:
        """In each transaction, before any operation. One of them may have been withdrawn meanwhile."""
        ids = {*self._of_stages, *self._of_findings}
        found = Statement.objects.filter(id__in=ids, state__in=_IN_FORCE, pruned=False)
        self._locked = list(found.select_for_update().order_by("id"))

    def give_evidence(self, batch: StageBatch, stage_ids: set[int], withdrawn: list[Evidence]) -> None:
        gone = {each.id for each in withdrawn}
        for other in self._locked:
            given = []
            for stored in self._of_stages[other.id]:
                if stored.stage and stored.stage in stage_ids:
                    row = _judged_again(stored, batch.stages[stored.stage])
                    if row.verdict in _SHOW_THE_EFFECT and plans.give_evidence(batch, other, [row], gone):
                        given.append(row)
            _add_to_plan(other, given, Counter(evidence=len(given)))

    def unrecorded_failures(self, batch: StageBatch, stage_ids: set[int]) -> list[Stage]:
        """They give no evidence: that would make a redo look safe, and nobody previewed it."""
        found = ((row, batch.stages[row.stage]) for row in self._failures if row.stage in stage_ids)
        return list(dict.fromkeys(stage for row, stage in found if _differs(row, stage)))

    def open_findings(self, keys: set[str]) -> int:
        total = 0
        for other in self._locked:
            rows = [row for row in self._of_findings[other.id] if row_findings.shares_a_key(other, row, keys)]
            opened = row_findings.open_for(other, rows)
            _add_to_plan(other, rows, Counter(findings=opened))
            total += opened
        return total


def _differs(row: MatchedRow, stage: Stage) -> bool:
    return _judged_again(row, stage).verdict != "agreed"


def _judged_again(row: MatchedRow, stage: Stage) -> MatchedRow:
    row = row.beside(StageSummary(*(getattr(stage, name) for name in StageSummary._fields)))
    return (
        row if row.group == Group.TWICE else row._replace(verdict=judge(row, stage.facts, has_amounts=False))
    )


def _add_to_plan(statement: Statement, rows: list[MatchedRow], added: Counter[str]) -> None:
    """So that they are taken back if that statement is withdrawn in its turn."""
    if rows:
        plan = statement.summary["plan"]
        storage.put(statement, storage.PLAN, plan["parts"], storage.encode(rows))
        plan["parts"] += 1
        statement.state, statement.applied = Statement.State.APPLIED, Counter(statement.applied) + added
        statement.save(update_fields=["summary", "state", "applied"])
