"""One transaction over some operations: lock, decide, write.

Whoever changes a stage holds its operation's row, and every change goes through `StageBatch.advance`.
"""

import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from enum import StrEnum
from typing import Any

from django.db import transaction

from reconcile import logs
from reconcile.core import proofs, reasons
from reconcile.core.decisions import decide
from reconcile.core.facts import FORMAT, Facts
from reconcile.core.reasons import _
from reconcile.core.rules import Decision
from reconcile.core.situation import Situation
from reconcile.core.states import REDOABLE, SETTLED_STATUSES, Concern, Risk, Source, State, Status, status_of
from reconcile.core.transitions import Cause, allows
from reconcile.db import bulk, clock, django_internals, queries, transactions
from reconcile.db.base import Opening
from reconcile.engine import family, listeners, on_change, undos, wake
from reconcile.engine.listeners import StageChange
from reconcile.engine.scheduling import schedule
from reconcile.engine.situations import situation_of, undo_row
from reconcile.models import Alias, Attempt, Evidence, OperationRecord, Stage

FAILED_CHECKS_BEFORE_GIVING_UP = 3
RISKIER = _("The redo was approved as safe, and now may duplicate.")


class EvidenceKind(StrEnum):
    """Kinds of evidence that are the engine's own, beside those of the outcomes."""

    LAPSED = "lapsed"
    ADOPTED = "adopted"
    RESTORED = "restored"
    CANCELLED = "cancelled"
    LOOKUP_ASKED = "lookup_asked"
    REDO_GRANTED = "redo_granted"
    REDO_DROPPED = "redo_dropped"
    ON_CHANGE_FAILED = "hook_failed"
    ENDED = "ended"
    LATER_WORK = "later_work"
    AMENDED = "amended"
    WITHDRAWN = "withdrawn"
    ABANDONED = "abandoned"


_CAUSES: dict[str, Cause] = {EvidenceKind.ADOPTED: Cause.TAKEOVER, EvidenceKind.RESTORED: Cause.TAKEOVER}


@contextmanager
def locked_batch(*, worker: bool = False, skip_on_change: bool = False) -> Iterator["StageBatch"]:
    """`worker` is for a transaction that is the engine's alone, never one of the host's.

    With `skip_on_change`, each `on_change` function counts as failed and is not called.
    """
    with transaction.atomic():
        batch = StageBatch(worker, skip_on_change)
        yield batch
        batch.flush()
        if batch.children_moved and (missed := tell_parents(batch.children_moved, skip_on_change)):
            OperationRecord.objects.filter(id__in=missed).update(parent_is_behind=True)
            wake.sweep()
        transactions.require_intact()


def tell_parents(children: list[OperationRecord], skip_on_change: bool = False) -> set[int]:
    """Returns the ids of the children whose parent another transaction holds. Children never queue for it."""
    with locked_batch(skip_on_change=skip_on_change) as batch:
        batch.lock({child.parent_id for child in children if child.parent_id}, wait=False)
        for parent_id, name in {(child.parent_id, child.parent_stage): None for child in children}:
            stage = batch.stages_of.get(parent_id or 0, {}).get(name)
            if stage and stage.facts.children != family.tally(stage):
                batch.advance(stage)
    return {child.id for child in children if child.parent_id not in batch.operations}


class StageBatch:
    def __init__(self, worker: bool, skip_on_change: bool) -> None:
        self.operations: dict[int, OperationRecord] = {}
        self.stages: dict[int, Stage] = {}
        self.stages_of: dict[int, dict[str, Stage]] = {}
        self.changes: dict[int, StageChange] = {}
        self.attempts: list[bulk.Row] = []
        self.evidence: list[bulk.Row] = []
        self.aliases: list[bulk.Row] = []
        # Their status has changed in a way that parents heed.
        self.children_moved: list[OperationRecord] = []
        self.is_a_trial = False  # It only shows what would happen, and is never flushed.
        self.served_lane = ""  # The lane whose worker runs this batch, and so needs no waking.
        self._skip_on_change = skip_on_change
        self._undoing: set[int] = set()
        self._substance: dict[int, tuple[Any, ...]] = {}
        self.ticks = clock.ticks()  # Read first, so that a local deadline errs on the early side.
        opening = clock.open_worker_transaction() if worker else Opening(clock.time_now())
        self.time, self.nothing_paused, self.providers_healthy = opening
        self.now = clock.as_datetime(self.time)

    def read_clock(self) -> None:
        """After a wait for a lock."""
        self.ticks, self.time = clock.ticks(), clock.time_now()
        self.now = clock.as_datetime(self.time)

    def lock(self, operation_ids: Iterable[int], *, wait: bool = True) -> None:
        """Without `wait`, operations that another transaction holds are left out."""
        if ids := set(operation_ids) - self.operations.keys():
            lock = "wait" if wait else "skip"
            self.hold(queries.instances(OperationRecord, queries.LOCK_OPERATIONS, ids=ids, lock=lock))
            if wait:
                self.read_clock()

    def lock_stages(self, stage_ids: Iterable[int]) -> list[Stage]:
        ids = list(stage_ids)
        self.lock(Stage.objects.filter(id__in=ids).values_list("operation_id", flat=True))
        return [self.stages[stage_id] for stage_id in ids if stage_id in self.stages]

    def hold(self, locked: Iterable[OperationRecord]) -> None:
        """Take in operations that a query has just locked, and read their stages as they now are."""
        new = {record.id: record for record in locked if record.id not in self.operations}
        if not new:
            return
        self.operations.update(new)
        self.stages_of.update({operation_id: {} for operation_id in new})
        found = queries.instances(Stage, queries.STAGES_OF_OPERATIONS, ids=new)
        for stage in sorted(found, key=lambda stage: stage.position):
            django_internals.attach(stage, "operation", new[stage.operation_id])
            self.stages[stage.id] = self.stages_of[stage.operation_id][stage.name] = stage

    def changed_stages(self) -> list[Stage]:
        return [change.stage for change in self.changes.values()]

    def edit(self, stage: Stage) -> Facts:
        """The stage's facts, to change. Follow with `add_evidence` or `advance`."""
        if stage.id not in self.changes:
            before = (stage.state, stage.concern, stage.revision)
            self.changes[stage.id] = StageChange(stage, *before, was_leased=bool(stage.leased_until))
            self._substance[stage.id] = stage.facts.substance()
        return stage.facts

    def status_of(self, operation_id: int) -> Status:
        """As its stages now stand. The record has it once the batch is flushed."""
        siblings = self.stages_of[operation_id]
        if self.operations[operation_id].abandoned_at:
            return undos.status_of(siblings)
        return status_of(stage.state for stage in siblings.values())

    def situation(self, stage: Stage) -> Situation:
        return situation_of(stage, self.stages_of[stage.operation_id], self.time)

    def add_evidence(self, stage: Stage, kind: str, source: str, reason: str = "", **columns: Any) -> None:
        """Add evidence of the engine's own, and move the stage to where its facts now put it."""
        row = self.evidence_row(stage, kind, source, reason, **columns)
        self.advance(stage, _CAUSES.get(kind, Cause.TIME))
        row["state_after"] = stage.state

    def evidence_row(self, stage: Stage, kind: str, source: str, reason: str, **columns: Any) -> bulk.Row:
        text, code = reasons.dump(reason) if reason else ("", None)
        row = {
            "stage_id": stage.id,
            "at": self.now,
            "source": source,
            "kind": kind,
            "reference": stage.reference,
            "reason": text,
            "reason_code": code,
            "state_before": stage.state,
            "state_after": stage.state,
            "weighing": stage.facts.take_weighing() or None,
            **columns,
        }
        self.evidence.append(row)
        return row

    def advance(self, stage: Stage, cause: Cause = Cause.TIME) -> None:
        """The one transition function."""
        facts = self.edit(stage)
        has_history = facts.sends or facts.adopted or facts.restored or stage.format > FORMAT
        if stage.definition is None and has_history:
            # This release cannot judge its history, so it is left for a worker that can.
            stage.step, stage.due_at, stage.review_at = "", None, self.now
            return
        if stage.state == State.FAILED and not facts.running and cause != Cause.WITHDRAWAL:
            facts.rounds_failed = facts.round + 1
        if stage.has_children:
            facts.children = family.tally(stage)
        substance = facts.substance()
        learnt = substance != self._substance[stage.id]
        facts.unwatched = facts.unwatched and not learnt
        situation = self.situation(stage)
        decision = decide(situation)
        causes = [cause, Cause.TIME, *([Cause.CANCEL] if situation.is_unwanted else [])]
        if facts.children:
            causes.append(Cause.CHILDREN)
        refused = decision.state != stage.state and not allows(causes, stage.state, decision.state)
        if refused:
            decision = not_allowed(stage, decision)
        moved = decision.state != stage.state
        if moved or learnt:
            stage.revision += 1
            self._substance[stage.id] = substance
        if moved:
            stage.state, stage.changed_at = decision.state, self.now
        if facts.grant and (why := self._spoilt_grant(stage, situation)):
            self.drop_grant(stage, why)
            decision = decision if refused else decide(situation)
        schedule(stage, decision, self.time)
        if moved:
            for other in self.stages_of[stage.operation_id].values():
                # Whether cancelled work is left half done depends on every other stage.
                is_cancelled = other.state == State.CANCELLED and other is not stage
                if is_cancelled or stage.name in other.after.split():
                    self._follow(other)
        if stage.operation.abandoned_at and stage.operation_id not in self._undoing:
            self._follow_undos(stage.operation_id)

    @contextmanager
    def undoing_afterwards(self, operation_id: int) -> Iterator[None]:
        """No undo is made until every stage that the block changes has been decided."""
        self._undoing.add(operation_id)
        yield
        self._follow_undos(operation_id)

    def _follow_undos(self, operation_id: int) -> None:
        """An undo's turn depends on every other stage, and on their lookups as well as their states."""
        self._undoing.add(operation_id)
        for stage in reversed(undos.forward(self.stages_of[operation_id])):
            siblings = self.stages_of[operation_id]
            undo = undos.undo_of(stage, siblings)
            if undo is None and undos.is_due(stage, siblings):
                undo = self._add_undo(stage)
            if undo and undo.state != State.DONE:
                self.advance(undo, Cause.EARLIER_STAGE)
        self._undoing.discard(operation_id)

    def _add_undo(self, stage: Stage) -> Stage:
        undo, siblings = undo_row(stage, self.now), self.stages_of[stage.operation_id]
        undo.position = len(siblings)
        if self.is_a_trial:
            undo.id = -stage.id
        else:
            undo.save()
        # A new dict, because a caller may be going through the old one.
        self.stages[undo.id], self.stages_of[stage.operation_id] = undo, {**siblings, undo.name: undo}
        return undo

    def _follow(self, later: Stage) -> None:
        if later.state == State.WAITING:
            situation = self.situation(later)
            if not situation.unblocked and not situation.called_off:
                return
        self.advance(later, Cause.EARLIER_STAGE)

    def _spoilt_grant(self, stage: Stage, situation: Situation) -> str:
        grant = stage.facts.grant
        assert grant is not None
        if grant.revision != stage.revision or stage.state not in REDOABLE:
            if stage.facts.cancelled:
                return _("The work was no longer wanted.")
            return _("New evidence arrived after the approval.")
        if self.time >= grant.expires:
            return _("The approval expired before the redo could be sent.")
        if grant.failed_checks >= FAILED_CHECKS_BEFORE_GIVING_UP:
            return _("The lookup just before the redo kept failing.")
        if grant.risk == Risk.SAFE and proofs.assess(situation).risk != Risk.SAFE:
            return RISKIER
        return ""

    def drop_grant(self, stage: Stage, why: str, actor: str = "") -> None:
        facts = self.edit(stage)
        if facts.grant:
            self.changes[stage.id].grant_ended = (facts.grant.token, why)
            facts.grant, facts.granted_amendments = None, 0
            self.evidence_row(
                stage, EvidenceKind.REDO_DROPPED, Source.PERSON if actor else Source.ENGINE, why, actor=actor
            )

    def flag(self, stage: Stage, concern: Concern, error: str = "") -> None:
        """Call a person about our own set-up. It lasts until the stage is next decided."""
        self.edit(stage)
        stage.concern, stage.troubled = concern, True
        if error:
            stage.last_error, stage.last_error_code = reasons.dump(error)

    def add_alias(self, stage: Stage, value: str, reference: str) -> None:
        self.aliases.append({"stage_id": stage.id, "value": value, "reference": reference})

    def flush(self) -> None:
        changes = list(self.changes.values())
        if not changes:
            return
        with_news = on_change.mark_as_told(self.changed_stages())
        settled = self._write(self.changed_stages())
        failed = on_change.tell(with_news, self.stages_of, self.time, skip=self._skip_on_change)
        for stage, error, details in failed:
            self.evidence_row(stage, EvidenceKind.ON_CHANGE_FAILED, Source.ENGINE, error, details=details)
            self._write([stage])
        if with_news and (troubled := [stage for stage in self.changed_stages() if stage.concern]):
            self._read_again(troubled)
        listeners.announce(changes, settled, self.now, self.served_lane)
        self.changes = {}

    def _read_again(self, stages: list[Stage]) -> None:
        """`on_change` may have cancelled or abandoned the work. No case must then open for what is past."""
        found = Stage.objects.filter(id__in=[stage.id for stage in stages])
        for stage_id, revision in found.values_list("id", "revision"):
            if revision != self.stages[stage_id].revision:
                self.stages[stage_id].refresh_from_db()

    def _write(self, stages: list[Stage]) -> list[OperationRecord]:
        """Returns the operations that are now settled."""
        for stage in stages:
            stage.known, stage.known_extra = stage.facts.dump(), stage.facts.dump_extra()
            stage.format = max(stage.format, FORMAT)
        columns = [field.attname for field in Stage._meta.fields if field.name not in Stage.FIXED]
        writes = bulk.Writes()
        writes.update(Stage, stages, columns)
        for model, pending in ((Attempt, self.attempts), (Evidence, self.evidence), (Alias, self.aliases)):
            writes.insert(model, pending)
            pending.clear()
        changed = []
        for operation_id in {stage.operation_id for stage in stages}:
            record = self.operations[operation_id]
            status = self.status_of(operation_id)
            if status != record.status:
                if record.parent_id and (record.settled_at or status in SETTLED_STATUSES):
                    self.children_moved.append(record)
                record.status, record.settled_at = status, self.now if status in SETTLED_STATUSES else None
                changed.append(record)
        writes.update(OperationRecord, changed, ("status", "settled_at"))
        writes.run()
        return [record for record in changed if record.settled_at]


def not_allowed(stage: Stage, decision: Decision) -> Decision:
    """Raising would stop the whole batch at every try, so the stage goes to a person instead."""
    logs.event(
        "illegal_transition", logging.ERROR, stage_id=stage.id, before=stage.state, after=decision.state
    )
    return Decision(State.UNKNOWN, Concern.CONTRADICTION)
