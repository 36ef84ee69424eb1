"""One transaction over some operations: lock, decide, write.

Whoever changes a stage holds its operation's row, and every change goes through `StageBatch.advance`.
"""

import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from enum import StrEnum
from typing import Any

from django.db import connection, transaction

from reconcile import conf, logs
from reconcile.core import proofs
from reconcile.core.decisions import decide
from reconcile.core.facts import FORMAT, AttemptResult, Facts
from reconcile.core.redaction import scrub
from reconcile.core.rules import Decision
from reconcile.core.situation import MOST_LAPSES, Situation
from reconcile.core.states import REDOABLE, Concern, Lane, Risk, Source, State, Status, Step, status_of
from reconcile.core.transitions import Cause, allows
from reconcile.db import bulk, clock, postgres, sqlite
from reconcile.engine import on_change, unended_sends
from reconcile.engine.listeners import StageChange
from reconcile.engine.situations import situation_of
from reconcile.models import Alias, Attempt, Evidence, OperationRecord, Stage

FAILED_CHECKS_BEFORE_GIVING_UP = 3
ACCOUNT_REVIEW = 60.0
RISKIER = "The redo was approved as safe, and now may duplicate."

_STAGE_COLUMNS = (
    *("reference", "provider_ref", "state", "concern", "troubled", "revision", "known", "result"),
    *("last_error", "changed_at", "lane", "step", "due_at", "leased_until", "review_at"),
    *("known_extra", "format"),
)


class EvidenceKind(StrEnum):
    """Kinds of evidence that are the engine's own, beside those of the outcomes."""

    LAPSED = "lapsed"
    ADOPTED = "adopted"
    RESTORED = "restored"
    CANCELLED = "cancelled"
    LOOKUP_ASKED = "lookup_asked"
    REDO_GRANTED = "redo_granted"
    REDO_DROPPED = "redo_dropped"
    HOOK_FAILED = "hook_failed"
    ENDED = "ended"
    LATER_WORK = "later_work"


_NOTE_CAUSES: dict[str, Cause] = {EvidenceKind.ADOPTED: Cause.TAKEOVER, EvidenceKind.RESTORED: Cause.TAKEOVER}


@contextmanager
def locked_batch(*, worker: bool = False) -> Iterator["StageBatch"]:
    """`worker` is for a transaction that is the engine's alone, never one of the host's."""
    with transaction.atomic():
        batch = StageBatch(worker)
        yield batch
        batch.flush()
        sqlite.require_intact()


class StageBatch:
    def __init__(self, worker: bool) -> None:
        self.operations: dict[int, OperationRecord] = {}
        self.stages: dict[int, Stage] = {}
        self.stages_of: dict[int, dict[str, Stage]] = {}
        self.changes: dict[int, StageChange] = {}
        self.attempts: list[bulk.Row] = []
        self.evidence: list[bulk.Row] = []
        self.aliases: list[bulk.Row] = []
        self.served_lane = ""  # Its worker is the one running this batch, so needs no waking.
        self._substance: dict[int, tuple[Any, ...]] = {}
        self.time = 0.0
        self.nothing_paused = self.all_well = False  # Unless known, the pauses and gates must be read.
        self.read_clock(worker)

    def read_clock(self, worker: bool = False) -> None:
        self.ticks = clock.ticks()  # Read first, so that a local deadline errs on the early side.
        if worker and connection.vendor == "postgresql" and not clock.override:
            self.time, self.nothing_paused, self.all_well = postgres.run()
        else:
            self.time = clock.time_now()
        self.now = clock.as_datetime(self.time)

    def lock(self, operation_ids: Iterable[int], *, wait: bool = True) -> None:
        """Without `wait`, operations that another transaction holds are left out."""
        if wanted := set(operation_ids) - self.operations.keys():
            where, ids = bulk.among("id", wanted)
            sql = f"SELECT * FROM reconcile_operation o WHERE {where} ORDER BY id{bulk.locking('o', wait)}"
            self.hold(bulk.select(OperationRecord, sql, ids))
            if wait:
                self.read_clock()

    def lock_stages(self, stage_ids: Iterable[int]) -> list[Stage]:
        ids = list(stage_ids)
        self.lock(Stage.objects.filter(id__in=ids).values_list("operation_id", flat=True))
        return [self.stages[each] for each in ids if each in self.stages]

    def hold(self, locked: Iterable[OperationRecord]) -> None:
        """Take in operations that a query has just locked, and read their stages as they now are."""
        new = {each.id: each for each in locked if each.id not in self.operations}
        if not new:
            return
        self.operations.update(new)
        self.stages_of.update({each: {} for each in new})
        where, ids = bulk.among("operation_id", new)
        found = bulk.select(Stage, f"SELECT * FROM reconcile_stage WHERE {where}", ids)
        for stage in sorted(found, key=lambda each: each.position):
            stage._state.fields_cache["operation"] = new[stage.operation_id]
            self.stages[stage.id] = self.stages_of[stage.operation_id][stage.name] = stage

    def edit(self, stage: Stage) -> Facts:
        """The stage's facts, to change. Follow with `note` or `advance`."""
        if stage.id not in self.changes:
            self.changes[stage.id] = StageChange(stage, stage.state, stage.concern, stage.revision)
            self._substance[stage.id] = stage.facts.substance()
        return stage.facts

    def situation(self, stage: Stage) -> Situation:
        return situation_of(stage, self.stages_of[stage.operation_id], self.time)

    def add_evidence(self, stage: Stage, kind: str, source: str, reason: str = "", **columns: Any) -> None:
        """Add a line of the engine's own evidence, and move the stage to where its facts now put it."""
        line = self.evidence_row(stage, kind, source, reason, **columns)
        self.advance(stage, _NOTE_CAUSES.get(kind, Cause.TIME))
        line["state_after"] = stage.state

    def evidence_row(self, stage: Stage, kind: str, source: str, reason: str, **columns: Any) -> bulk.Row:
        line = {
            "stage_id": stage.id,
            "at": self.now,
            "source": source,
            "kind": kind,
            "attempt": 0,
            "reference": stage.reference,
            "provider_ref": "",
            "request_id": "",
            "reason": scrub(reason)[:500] if reason else "",
            "details": {},
            "actor": "",
            "token": "",
            "took_ms": None,
            "state_before": stage.state,
            "state_after": stage.state,
            **columns,
        }
        self.evidence.append(line)
        return line

    def advance(self, stage: Stage, cause: Cause = Cause.TIME) -> None:
        """The one transition function."""
        facts = self.edit(stage)
        if stage.definition is None and (
            facts.sends or facts.adopted or facts.restored or stage.format > FORMAT
        ):
            # This release cannot judge its history, so it is left for a worker that can.
            stage.step, stage.due_at, stage.review_at = "", None, self.now
            return
        substance = facts.substance()
        learnt = substance != self._substance[stage.id]
        facts.unwatched = facts.unwatched and not learnt
        situation = self.situation(stage)
        decision = decide(situation)
        causes = [cause, Cause.TIME, *([Cause.CANCEL] if situation.is_unwanted else [])]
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
        self._schedule(stage, decision)
        if moved:
            for other in self.stages_of[stage.operation_id].values():
                # Whether cancelled work is left half done depends on every other stage.
                if stage.name in other.after.split() or (
                    other.state == State.CANCELLED and other is not stage
                ):
                    self._follow(other)

    def _follow(self, later: Stage) -> None:
        if later.state == State.WAITING:
            situation = self.situation(later)
            if not situation.unblocked and not situation.abandoned:
                return
        self.advance(later, Cause.EARLIER_STAGE)

    def _spoilt_grant(self, stage: Stage, situation: Situation) -> str:
        grant = stage.facts.grant
        assert grant is not None
        if grant.revision != stage.revision or stage.state not in REDOABLE:
            return "New evidence arrived after the approval."
        if self.time >= grant.expires:
            return "The approval expired before the redo could be sent."
        if grant.failed_checks >= FAILED_CHECKS_BEFORE_GIVING_UP:
            return "The lookup just before the redo kept failing."
        if grant.risk == Risk.SAFE and proofs.assess(situation).risk != Risk.SAFE:
            return RISKIER
        return ""

    def drop_grant(self, stage: Stage, why: str, actor: str = "") -> None:
        facts = self.edit(stage)
        if facts.grant:
            self.changes[stage.id].grant_ended = (facts.grant.token, why)
            facts.grant = None
            self.evidence_row(
                stage, EvidenceKind.REDO_DROPPED, Source.PERSON if actor else Source.ENGINE, why, actor=actor
            )

    def _schedule(self, stage: Stage, decision: Decision) -> None:
        facts, definition, record = stage.facts, stage.definition, stage.operation
        if (
            decision.step
            and definition
            and definition.provider
            and definition.provider.account != stage.account
        ):
            only_a_poll = decision.concern and not facts.grant and not facts.look_now
            concern = decision.concern if only_a_poll else Concern.ACCOUNT_CHANGED
            decision = Decision(decision.state, concern, due=0 if only_a_poll else self.time + ACCOUNT_REVIEW)
        stage.concern, stage.step = decision.concern, decision.step
        stage.troubled = stage.troubled or bool(decision.concern)
        stage.due_at = None
        if decision.step:
            # Work under way goes ahead of work that was started later.
            stage.due_at = (
                clock.as_datetime(decision.due) if decision.due else min(record.created_at, self.now)
            )
            role = "redo" if decision.step == Step.SEND and (facts.grant or facts.round) else decision.step
            if definition:
                stage.lane = Lane.REMOTE if role in definition.remote else record.lane
        lease = facts.running.until + conf.options().lease_grace if facts.running else facts.looking_until
        stage.leased_until = clock.as_datetime(lease) if lease else None
        reviews = [decision.due] if decision.due and not decision.step else []
        if facts.grant:
            reviews.append(facts.grant.expires)
        if facts.silent and stage.state in REDOABLE and not facts.unwatched and facts.unended:
            silent_for = self.time - facts.sends[max(facts.unended) - 1].until
            reviews.append(self.time + min(max(silent_for / 4, 1), 3600))
        if record.expires_at and stage.provider and stage.state in (State.READY, State.WAITING):
            reviews.append(record.expires_at.timestamp())
        stage.review_at = clock.as_datetime(min(reviews)) if reviews else None

    def flag(self, stage: Stage, concern: Concern, error: str = "") -> None:
        """Call a person about our own set-up. It lasts until the stage is next decided."""
        self.edit(stage)
        stage.concern, stage.troubled = concern, True
        stage.last_error = error[:500] or stage.last_error

    def apply_timeouts(self, stage: Stage) -> None:
        """Apply what time alone has changed: a lease that ran out, an expiry that passed."""
        facts, record = self.edit(stage), stage.operation
        if stage.leased_until and stage.leased_until <= self.now:
            self._end_lease(stage)
        if facts.silent and self._end_silent_sends(stage):
            self.add_evidence(stage, EvidenceKind.ENDED, Source.ENGINE)
        expired = record.expires_at and record.expires_at <= self.now
        if expired and stage.provider and stage.state != State.DONE and not facts.cancelled:
            facts.cancelled = True
            self.add_evidence(stage, EvidenceKind.CANCELLED, Source.ENGINE, "The work expired.")
        self.advance(stage)

    def _end_lease(self, stage: Stage) -> None:
        facts = stage.facts
        if facts.running:
            facts.send_lapses += 1
            self.expire_lease(stage, "The worker did not report before its lease ran out.")
        elif facts.looking_until:
            facts.looking_until, facts.lookup_lapses = 0, facts.lookup_lapses + 1
            facts.requests += 1
            facts.look_now = facts.look_now and facts.lookup_lapses < MOST_LAPSES
            if facts.check_at and stage.state == State.UNKNOWN and facts.lookup_lapses < MOST_LAPSES:
                facts.check_at = self.time  # The refusal or the dispute has still not been checked.
            if facts.grant:
                facts.grant.failed_checks += 1

    def expire_lease(self, stage: Stage, reason: str) -> None:
        """Give up waiting for the running send. That does not stop it."""
        facts = self.edit(stage)
        if send := facts.running:
            number = len(facts.sends)
            # A local stage commits with its result, under the lock that we hold: no result, no effect.
            send.conclude(AttemptResult.LAPSED if stage.provider else AttemptResult.NOT_SENT)
            facts.ended_at, stage.last_error = self.time, reason
            # Another service's process cannot be seen. It has promised not to send after its deadline.
            if stage.provider and stage.lane != Lane.REMOTE:
                marker = Attempt.objects.filter(stage_id=stage.id, number=number)
                facts.silent[str(number)] = marker.values_list("worker", flat=True).first() or "?"
                self._end_silent_sends(stage)
            self.add_evidence(stage, EvidenceKind.LAPSED, Source.ENGINE, reason, attempt=number)

    def _end_silent_sends(self, stage: Stage) -> bool:
        """True if one of them is now seen to have ended."""
        facts = stage.facts
        ended = [
            number
            for number, worker in facts.unended.items()
            if unended_sends.has_ended(worker, stage.id, number, facts.sends[number - 1].at, self.time)
        ]
        for number in ended:
            facts.end_send(number, self.time)
        return bool(ended)

    def add_alias(self, stage: Stage, value: str, reference: str) -> None:
        self.aliases.append({"stage_id": stage.id, "value": value, "reference": reference})

    def flush(self) -> None:
        changes = list(self.changes.values())
        if not changes:
            return
        told = on_change.due_for_hooks(changes)
        settled = self._write([change.stage for change in changes])
        for stage, error in on_change.run_hooks(told, self.stages_of, self.time):
            self.evidence_row(stage, EvidenceKind.HOOK_FAILED, Source.ENGINE, error)
            self._write([stage])
        on_change.announce(changes, settled, self.now, self.served_lane)
        self.changes = {}

    def _write(self, stages: list[Stage]) -> list[OperationRecord]:
        for stage in stages:
            stage.known, stage.known_extra = stage.facts.dump(), stage.facts.dump_extra()
            stage.format = max(stage.format, FORMAT)
        writes = bulk.Writes()
        writes.update(Stage, stages, _STAGE_COLUMNS)
        for model, pending in ((Attempt, self.attempts), (Evidence, self.evidence), (Alias, self.aliases)):
            writes.insert(model, pending)
            pending.clear()
        changed = []
        for operation_id in {stage.operation_id for stage in stages}:
            record = self.operations[operation_id]
            status = status_of(stage.state for stage in self.stages_of[operation_id].values())
            if status != record.status:
                record.status = status
                record.settled_at = (
                    self.now if status in (Status.DONE, Status.FAILED, Status.CANCELLED) else None
                )
                changed.append(record)
        writes.update(OperationRecord, changed, ("status", "settled_at"))
        writes.run()
        return [record for record in changed if record.settled_at]


def not_allowed(stage: Stage, decision: Decision) -> Decision:
    """Raising would stop the whole batch at every turn, so the stage goes to a person instead."""
    logs.event(
        "illegal_transition", logging.ERROR, stage_id=stage.id, before=stage.state, after=decision.state
    )
    return Decision(State.UNKNOWN, Concern.CONTRADICTION)
