"""Taking back what a statement or a person said. It stays in the history, and counts for nothing."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import TypeVar

from reconcile.core import replay
from reconcile.core.reasons import _
from reconcile.core.replay import Heard, History, NewRound
from reconcile.core.states import Source, State, Status
from reconcile.core.transitions import Cause
from reconcile.engine import on_change
from reconcile.engine.batch import EvidenceKind, StageBatch
from reconcile.engine.capacity import pauses
from reconcile.models import Alias, Attempt, Evidence, Stage
from reconcile.outcomes import Absent, Accepted, Done, Mismatch, Rejected, Unknown

Row = TypeVar("Row", Evidence, Attempt)

_TOKEN = "withdrawn:"
_RULE_OUT = (Rejected.kind, Absent.kind, Mismatch.kind)  # Each of these may lead to a redo.
_RULINGS = (Done.kind, *_RULE_OUT)
# A worker that read the pauses just before a withdrawal was committed must not find its stages due.
PAUSE_IS_SEEN_WITHIN = 60.0


@dataclass
class Withdrawal:
    """What came of it for one stage."""

    stage: Stage
    evidence: list[Evidence]
    state_before: str
    judged: bool = False  # False if its history cannot be weighed again. Nothing was then changed.
    sent_again: bool = False  # The stage was sent after evidence that had ruled its effect out.
    earlier_inputs: list[int] = field(default_factory=list)  # Those that it gave up after such evidence.
    later_sent: list[Stage] = field(default_factory=list)  # These ran because it was taken for done.
    lost_ids: set[str] = field(default_factory=set)  # Only this evidence gave them.

    @property
    def had_weight(self) -> bool:
        """That a statement does not list a stage is only a note."""
        return any(row.kind != Unknown.kind for row in self.evidence)

    @property
    def changed(self) -> bool:
        return self.judged and self.had_weight


def withdrawn_id(row: Evidence) -> int | None:
    """The id of the evidence that this row withdraws, if it does."""
    return int(row.token.removeprefix(_TOKEN)) if row.kind == EvidenceKind.WITHDRAWN else None


def still_counting(rows: Collection[Evidence]) -> list[Evidence]:
    """Those of the rows that have not been withdrawn."""
    marks = Evidence.objects.filter(stage_id__in={row.stage_id for row in rows}, kind=EvidenceKind.WITHDRAWN)
    gone = set(map(withdrawn_id, marks.only("kind", "token")))
    return [row for row in rows if row.id not in gone]


def is_ruling(row: Evidence) -> bool:
    return row.source == Source.PERSON and row.kind in _RULINGS


def withdraw(batch: StageBatch, rows: Collection[Evidence], actor: str, reason: str) -> list[Withdrawal]:
    """Judge the rows' stages, which the batch holds, without them. Follow with `finish`.

    It writes nothing by itself, so a batch that is never flushed shows what would happen.
    """
    if any(row.source != Source.STATEMENT and not is_ruling(row) for row in rows):
        raise ValueError("Only the evidence of a statement, or a ruling, can be withdrawn.")
    chosen = defaultdict(list)
    for row in still_counting(rows):
        chosen[row.stage_id].append(row)
    operations = {batch.stages[stage_id].operation_id for stage_id in chosen}
    siblings = [stage.id for operation in operations for stage in batch.stages_of[operation].values()]
    evidence = _by_stage(Evidence.objects.filter(stage_id__in=chosen).order_by("id"))
    attempts = _by_stage(Attempt.objects.filter(stage_id__in=siblings).order_by("number"))
    stages = sorted(
        (batch.stages[stage_id] for stage_id in chosen), key=lambda s: (s.operation_id, s.position)
    )
    results = [Withdrawal(stage, chosen[stage.id], stage.state) for stage in stages]
    for result in results:
        _judge_again(batch, result, evidence[result.stage.id], attempts[result.stage.id])
        if result.judged:
            _record(batch, result, actor, reason)
            result.later_sent = _sent_because_it_was_done(batch, result, attempts)
    return results


def sends_set_free(batch: StageBatch, results: Iterable[Withdrawal]) -> list[Stage]:
    """The stages that workers would now send by themselves."""
    freed: dict[int, Stage] = {}
    for result in results:
        if result.changed:
            later = _later_stages(batch, result.stage) if result.state_before != State.DONE else []
            later += [stage for stage in batch.stages_of[result.stage.operation_id].values() if stage.is_undo]
            freed |= {stage.id: stage for stage in (result.stage, *later) if _would_be_sent(batch, stage)}
    return list(freed.values())


def children_set_free(batch: StageBatch, results: Iterable[Withdrawal]) -> list[Stage]:
    """The stages whose operation would now let its parent go on, with its later stages or its undos."""
    freed = []
    for stage in (result.stage for result in results if result.changed and result.stage.operation.parent_id):
        status = batch.status_of(stage.operation_id)
        if status in (Status.DONE, Status.UNDONE) and status != stage.operation.status:
            freed.append(stage)
    return freed


def finish(batch: StageBatch, results: list[Withdrawal], actor: str) -> list[Stage]:
    """Pause each operation in which something would now be sent. Returns the stages that this holds."""
    for result in results:
        if result.lost_ids:
            Alias.objects.filter(stage=result.stage, value__in=result.lost_ids).delete()
    held, why = sends_set_free(batch, results), _("Evidence about it was withdrawn.")
    for stage in children_set_free(batch, results):
        for record in stage.operation.ancestors():
            pauses.pause(pauses.Scope.RECORD, record.id, actor=actor, reason=why)
    for stage in held:
        pauses.pause(pauses.Scope.RECORD, stage.operation_id, actor=actor, reason=why)
        batch.drop_grant(stage, why)
        stage.facts.retry_at = max(stage.facts.retry_at, batch.time + PAUSE_IS_SEEN_WITHIN)
        batch.advance(stage)
    return held


def _judge_again(
    batch: StageBatch, result: Withdrawal, evidence: list[Evidence], attempts: list[Attempt]
) -> None:
    stage, ids = result.stage, {row.id for row in result.evidence}
    if stage.definition is None or stage.operation.erased_at:
        return
    history, final = history_of(evidence, attempts), stage.definition.policy.failures_are_final
    earlier = set(map(withdrawn_id, evidence))
    whole = replay.replay(history, stage.facts, final, earlier)
    if not whole.agrees_with(stage.facts):
        return
    result.judged = True
    if not result.had_weight:
        return
    rest, facts = replay.replay(history, stage.facts, final, earlier | ids), batch.edit(stage)
    replay.take_over(facts, whole.facts, rest.facts)
    facts.lookup_overtaken = bool(facts.looking_until)
    standing = [row for row in evidence if row.id not in earlier | ids]
    result.lost_ids = {row.provider_ref for row in result.evidence} - {row.provider_ref for row in standing}
    result.lost_ids -= {"", *(row.reference for row in evidence)}
    if stage.provider_ref == whole.provider_ref:
        stage.provider_ref = rest.provider_ref
    _restore_last_error(stage, result.evidence, standing)
    if ruled_out := [row for row in result.evidence if row.kind in _RULE_OUT]:
        since = [attempt for attempt in attempts if attempt.started_at >= ruled_out[0].at]
        result.sent_again = bool(since)
        facts.redone_on_withdrawn |= result.sent_again
        # Its key may have been left behind since, and nothing rules out the attempts under that one now.
        amended = [row for row in evidence if row.kind == EvidenceKind.AMENDED and row.id > ruled_out[0].id]
        facts.late_since_ruling |= bool(amended) or any(sent.number <= facts.key_start + 1 for sent in since)
        result.earlier_inputs = [(row.weighing or {}).get("amendments_before", 0) for row in amended]
        if not since and ruled_out[0].state_before != State.FAILED:
            facts.rounds_failed = min(facts.rounds_failed, facts.round)


def _record(batch: StageBatch, result: Withdrawal, actor: str, reason: str) -> None:
    stage, kind = result.stage, EvidenceKind.WITHDRAWN
    batch.edit(stage)
    marks = [
        batch.evidence_row(stage, kind, Source.PERSON, reason, actor=actor[:200], token=f"{_TOKEN}{row.id}")
        for row in result.evidence
    ]
    if result.changed:
        stage.revision += 1  # An approval may have rested on it.
        on_change.note_withdrawal(stage)
        batch.advance(stage, Cause.WITHDRAWAL)
    marks[-1]["state_after"] = stage.state


def history_of(evidence: list[Evidence], attempts: list[Attempt]) -> History:
    """A marker is written after the evidence of its own transaction, and before its reply."""
    history: History = []
    keys = [evidence[0].reference if evidence else "", *(attempt.reference for attempt in attempts)]
    redos = [sent for sent, key in zip(attempts, keys, strict=False) if sent.grant or sent.reference != key]
    for row in evidence:
        while redos and (row.at > redos[0].started_at or row.attempt >= redos[0].number):
            history.append(_new_round(redos.pop(0)))
        about = (row.source, row.kind, row.attempt, row.reference, row.provider_ref)
        history.append(Heard(row.id, row.at.timestamp(), *about, row.weighing or {}))
    return history + list(map(_new_round, redos))


def _new_round(attempt: Attempt) -> NewRound:
    return NewRound(attempt.reference, is_a_redo=bool(attempt.grant))


def _restore_last_error(stage: Stage, withdrawn: list[Evidence], standing: list[Evidence]) -> None:
    if stage.last_error in {row.reason for row in withdrawn}:
        good = (Done.kind, Accepted.kind)
        errors = [
            (row.reason, row.reason_code)
            for row in standing
            if row.reason
            and row.kind not in good
            and (row.attempt or row.kind in (Rejected.kind, Mismatch.kind))
        ]
        stage.last_error, stage.last_error_code = errors[-1] if errors else ("", None)


def _sent_because_it_was_done(
    batch: StageBatch, result: Withdrawal, attempts: dict[int, list[Attempt]]
) -> list[Stage]:
    made_it_done = any(row.state_before != row.state_after == State.DONE for row in result.evidence)
    if not made_it_done and result.state_before != State.DONE:
        return []
    return [stage for stage in _later_stages(batch, result.stage) if attempts[stage.id]]


def _later_stages(batch: StageBatch, stage: Stage) -> list[Stage]:
    names, later = {stage.name}, []
    for other in batch.stages_of[stage.operation_id].values():  # Earlier stages come first.
        if names.intersection(other.after.split()):
            names.add(other.name)
            later.append(other)
    return later


def _would_be_sent(batch: StageBatch, stage: Stage) -> bool:
    """At once, or after a lookup."""
    situation = batch.situation(stage)
    may_repeat = stage.state == State.UNKNOWN and situation.may_send and not situation.has_effect
    return situation.unblocked and (stage.state == State.READY or may_repeat or bool(stage.facts.grant))


def _by_stage(rows: Iterable[Row]) -> defaultdict[int, list[Row]]:
    found = defaultdict(list)
    for row in rows:
        found[row.stage_id].append(row)
    return found
