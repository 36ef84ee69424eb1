"""What applying a row does: evidence for the engine, a finding for a person, or both.

A token's digest comes from what its row says, never from which file it is in. That is why the same or an
overlapping file changes nothing when it is applied again.
"""

import re
from collections import Counter
from collections.abc import Callable, Collection, Container, Iterable, Sequence

from django.db import transaction
from django.utils import translation

from reconcile.core import registry
from reconcile.core.reasons import _
from reconcile.core.states import Source, State
from reconcile.db import clock
from reconcile.engine import evidence, redo, withdrawal
from reconcile.engine.batch import StageBatch, locked_batch
from reconcile.models import Evidence, Stage
from reconcile.models.statements import Statement
from reconcile.outcomes import Accepted, Done, Outcome, Rejected, Unknown
from reconcile.statements import row_findings, storage
from reconcile.statements.judging import judge
from reconcile.statements.verdicts import OF_MONEY, Group, MatchedRow, digest_of
from reconcile.tabular.statuses import DONE, FAILED

_DIGEST_LENGTH = len(digest_of())


def token_of(row: MatchedRow) -> str:
    """The evidence's token is this, and then the statement's id."""
    amount, currency = row.money
    return digest_of(row.our_reference, row.provider_ref, row.meaning, abs(amount or 0), currency)


def statement_id_of(token: str, reason: str) -> int | None:
    """Which statement gave this evidence. The first release said so only in the reason."""
    named = re.fullmatch(r":(\d+)", token[_DIGEST_LENGTH:]) or re.match(r"Statement (\d+)", reason)
    return int(named[1]) if named else None


def evidence_on(stage_ids: Collection[int]) -> list[Evidence]:
    """What statements have said of these stages, and has not been withdrawn."""
    found = Evidence.objects.filter(stage_id__in=stage_ids, source=Source.STATEMENT).order_by("id")
    return withdrawal.still_counting(list(found))


def _told(rows: Iterable[MatchedRow], but: Container[int] = ()) -> set[tuple[int | None, str]]:
    said = evidence_on({row.stage for row in rows if row.stage and row.gives_evidence})
    return {(each.stage_id, each.token[:_DIGEST_LENGTH]) for each in said if each.id not in but}


def news(statement: Statement, rows: Sequence[MatchedRow]) -> list[MatchedRow]:
    """The rows that no earlier statement has already brought."""
    told = _told(rows)
    unreported = row_findings.news(statement, [row for row in rows if row.opens_a_case])
    return [
        row
        for row in rows
        if row in unreported or (row.gives_evidence and (row.stage, token_of(row)) not in told)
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
                finish(statement, Statement.State.APPLIED)
            statement.save()
        if statement.state == Statement.State.APPLYING and not may_go_on():
            return False


def finish(statement: Statement, state: str) -> None:
    """The file may hold personal data that was never read, and is of no more use. The caller saves."""
    statement.state, statement.applied_at = state, clock.now()
    statement.has_file, statement.header = False, {}
    statement.parts.filter(kind=storage.FILE).delete()


def apply(statement: Statement, rows: Sequence[MatchedRow]) -> Counter[str]:
    """Counts the `evidence` added, the `findings` opened, and the rows `left_out`."""
    with transaction.atomic(), translation.override(None):
        with locked_batch() as batch:
            batch.lock_stages({row.stage for row in rows if row.stage})
            holding = [row for row in rows if not row.stage or _still_holds(row, batch.stages.get(row.stage))]
            fresh = [_as_of_now(row, batch.stages.get(row.stage or 0)) for row in holding]
            taken = give_evidence(batch, statement, fresh)
        redo.look_up_now({row.stage for row in fresh if row.stage and row.verdict == "taken"})
        opened = row_findings.open_for(statement, [row for row in fresh if row.opens_a_case])
    added, repeats = taken.count(evidence.Taken.TAKEN), taken.count(evidence.Taken.REPEAT)
    left_out = len(rows) - len(fresh) + len(taken) - added - repeats
    return Counter(evidence=added, findings=opened, left_out=left_out)


def give_evidence(
    batch: StageBatch, statement: Statement, rows: Sequence[MatchedRow], withdrawn: Container[int] = ()
) -> list[evidence.Taken]:
    """`withdrawn` holds the ids of evidence that this batch has just withdrawn."""
    told = _told(rows, but=withdrawn)
    new = [row for row in rows if row.gives_evidence and (row.stage, token_of(row)) not in told]
    return evidence.take_locked(batch, [_report(statement, row) for row in new])


def _still_holds(row: MatchedRow, stage: Stage | None) -> bool:
    """That an effect exists stays true. That a try failed, or is not listed, may have been overtaken."""
    if stage is None:
        return False
    if row.group == Group.ONLY_HERE:
        return (stage.state, stage.reference) == (row.our_state, row.our_reference)
    if row.meaning == FAILED and row.gives_evidence:
        return judge(row._replace(our_state=stage.state), stage.facts, False) == row.verdict
    return True


def _as_of_now(row: MatchedRow, stage: Stage | None) -> MatchedRow:
    """The provider may have given its own answer since the preview, and that outranks the row's money."""
    if (
        stage
        and (row.verdict in OF_MONEY or row.group == Group.TWICE)
        and stage.facts.standing(stage.reference)
    ):
        return row._replace(our_state=State.DONE if stage.state == State.DONE else State.ACCEPTED)
    return row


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
        amount, currency = (None, "") if row.our_state in (State.DONE, State.ACCEPTED) else row.money
        signed = amount and abs(amount) * (-1 if (row.our_amount or 0) < 0 else 1)
        kind = Done if row.meaning == DONE else Accepted
        outcome = kind(provider_ref=provider_ref, amount=signed, currency=currency or None)
        reason = _("Statement %(number)s, row %(row)s, lists it.", number=statement.id, row=row.row)
    actor, token = statement.applied_by, f"{token_of(row)}:{statement.id}"
    return evidence.Report(row.stage or 0, outcome, Source.STATEMENT, actor, token, row.our_reference, reason)


def definitions_on(provider: str) -> list[str]:
    """The names of the operations that call this provider."""
    stages = registry.handlers.values()
    return sorted({stage.operation.name for stage in stages if stage.provider_name == provider})
