"""What people may ask of the engine. Who may ask is the business of the layers above."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from datetime import datetime

from reconcile.core import proofs
from reconcile.core.facts import AttemptResult, Grant, PossibleSend
from reconcile.core.reasons import _
from reconcile.core.situation import Situation
from reconcile.core.states import REDOABLE, Risk, Source, State
from reconcile.engine import evidence, listeners, subjects
from reconcile.engine.batch import EvidenceKind, StageBatch, locked_batch
from reconcile.engine.capacity.pauses import Pauses
from reconcile.engine.timeouts import apply_timeouts, expire_lease
from reconcile.models import Stage


@dataclass(frozen=True)
class Redo:
    """Whether a stage can be redone. `obstacle` is "" if it can. The rest is a `proofs.Assessment`."""

    obstacle: str = ""
    risk: Risk = Risk.MAY_DUPLICATE
    why: str = ""
    grounds: list[proofs.Ground] = field(default_factory=list)


class Assessor:
    """Assesses redos of these stages. What a proof needs from other rows is read once for them all."""

    def __init__(self, stages: Iterable[Stage], time: float, states: Collection[str] = REDOABLE) -> None:
        redoable = [stage for stage in stages if stage.state in states]
        self.time = time
        self._unread = {report.stage_id for report in evidence.unread(redoable)}
        self._unread.update(*(source(redoable) for source in listeners.unapplied if redoable))
        self._later_work = subjects.later_work(stage.operation for stage in redoable)
        self._pauses = Pauses.load() if redoable else Pauses([])

    def risk(self, stage: Stage) -> proofs.Assessment:
        assert stage.definition is not None
        situation = Situation(
            stage.facts,
            stage.definition.policy,
            stage.reference,
            self.time,
            unread=stage.id in self._unread,
            later_work=self._later_work.get(stage.operation_id, ()),
            unchecked_restore=self._pauses.unchecked_backup(stage) is not None,
            safe_to_repeat=stage.operation.is_safe_to_repeat,
        )
        return proofs.assess(situation)

    def redo(self, stage: Stage) -> Redo:
        if code := redo_obstacle(stage, self.time):
            return Redo(code)
        found = self.risk(stage)
        return Redo("", found.risk, found.why, found.grounds)


def assess_redo(stage: Stage, time: float) -> Redo:
    return Assessor([stage], time).redo(stage)


def redo_obstacle(stage: Stage, time: float) -> str:
    """Why the stage cannot be redone, or "". Makes no query."""
    facts, record = stage.facts, stage.operation
    obstacles = {
        "unreadable": stage.definition is None,
        "not_redoable": stage.state not in REDOABLE,
        "erased": record.erased_at is not None,
        "abandoned": record.abandoned_at is not None and not stage.is_undo,
        "expired": bool(stage.expires_at and stage.expires_at.timestamp() <= time),  # That cancels it too.
        "cancelled": facts.cancelled,
        "in_flight": facts.running is not None,
        "no_message": facts.no_message,
        "queue_retries": facts.queue_retries_by > time,
        "already_granted": facts.grant is not None,
    }
    return next((name for name, applies in obstacles.items() if applies), "")


def grant_redo(
    batch: StageBatch,
    stage: Stage,
    assessor: Assessor | None = None,
    *,
    revision: int,
    risk: str,
    expires_at: datetime,
    token: str,
    actor: str,
    amendments: int = 0,
) -> str:
    """Allow one more round, after a last lookup. Returns the obstacle, or "" once granted.

    `revision` and `risk` are those that were approved. A `token` is good for one send of this stage.
    With `amendments`, it is sent with so many of its operation's, under a fresh key.
    """
    if stage.definition is not None:
        apply_timeouts(batch, stage)
    if stage.revision != revision:
        return "stale"
    redo = (assessor or Assessor([stage], batch.time)).redo(stage)
    if redo.obstacle:
        return redo.obstacle
    if risk == Risk.SAFE and redo.risk != Risk.SAFE:
        return "riskier"
    batch.edit(stage).grant = Grant(batch.time, expires_at.timestamp(), risk, revision, token)
    stage.facts.granted_amendments = amendments
    details = {"risk": risk, "grant": token, "why": redo.why}
    batch.add_evidence(stage, EvidenceKind.REDO_GRANTED, Source.PERSON, actor=actor[:200], details=details)
    return ""


def recall_redo(batch: StageBatch, stage: Stage, *, actor: str, reason: str) -> bool:
    """Take back a grant that has not been used. False if there is none."""
    if stage.facts.grant is None:
        return False
    batch.drop_grant(stage, reason, actor[:200])
    batch.advance(stage)
    return True


def lookup_obstacle(stage: Stage) -> str:
    """Why the stage cannot be looked up now, or "". Makes no query."""
    if stage.definition is None:
        return "unreadable"
    if not stage.definition.policy.has_lookup:
        return "no_lookup"
    if stage.operation.erased_at:
        return "erased"
    if not (stage.facts.sends or stage.facts.adopted or stage.facts.restored or stage.facts.effects):
        return "never_sent"
    if stage.facts.running:
        return "in_flight"
    return "under_way" if stage.facts.look_now or stage.facts.looking_until else ""


def look_up_now(stage_ids: Iterable[int], *, actor: str = "") -> int:
    """Have a worker look these stages up at once, within the provider's limits. Returns how many."""
    with locked_batch() as batch:
        stages = [stage for stage in batch.lock_stages(stage_ids) if not lookup_obstacle(stage)]
        for stage in stages:
            batch.edit(stage).look_now = True
            batch.add_evidence(
                stage, EvidenceKind.LOOKUP_ASKED, Source.PERSON if actor else Source.ENGINE, actor=actor[:200]
            )
    return len(stages)


def stop_polling(stage_ids: Iterable[int]) -> None:
    """Stop looking up stages whose case a person has closed. New evidence starts the lookups again."""
    polled = Stage.objects.filter(id__in=list(stage_ids)).exclude(due_at=None, review_at=None)
    with locked_batch() as batch:
        for stage in batch.lock_stages(polled.values_list("id", flat=True)):
            batch.edit(stage).unwatched = True
            batch.advance(stage)


def doubt_restored(batch: StageBatch, stage: Stage, since: float) -> None:
    """The stage may have been sent at any time from `since` until now, and the database have forgotten.

    It is unknown until found, proven absent, or safe to send again under its key.
    """
    if not stage.may_outlast_a_restore or stage.state == State.DONE or stage.definition is None:
        return
    facts = batch.edit(stage)
    batch.drop_grant(stage, _("A restore may have forgotten a send, so the approval is void."))
    expire_lease(batch, stage, _("The restored database has no result for this attempt."))
    earliest = min(since, facts.restored.at) if facts.restored else since
    keyed = stage.definition.policy.dedupes_for is not None
    facts.restored = PossibleSend(earliest, batch.time, AttemptResult.LAPSED, facts.round, keyed)
    facts.restored_since_ruling = True
    facts.lookups, facts.looking_until = 0, 0
    batch.add_evidence(
        stage, EvidenceKind.RESTORED, Source.ENGINE, _("It may have been sent since the backup was taken.")
    )
