"""What time alone does to a stage: its lease runs out, a silent send is seen to end, or the work expires."""

from reconcile.core import reasons
from reconcile.core.facts import AttemptResult
from reconcile.core.reasons import _
from reconcile.core.situation import MOST_LAPSES
from reconcile.core.states import Lane, Source, State
from reconcile.engine import unended_sends
from reconcile.engine.batch import EvidenceKind, StageBatch
from reconcile.models import Attempt, Stage


def apply_timeouts(batch: StageBatch, stage: Stage) -> None:
    facts, expires_at = batch.edit(stage), stage.expires_at
    if stage.leased_until and stage.leased_until <= batch.now:
        _end_lease(batch, stage)
    if facts.silent and _end_silent_sends(stage, batch.time):
        batch.add_evidence(stage, EvidenceKind.ENDED, Source.ENGINE)
    if expires_at and expires_at <= batch.now and stage.state != State.DONE and not facts.cancelled:
        facts.cancelled = True
        batch.add_evidence(stage, EvidenceKind.CANCELLED, Source.ENGINE, _("The work expired."))
    batch.advance(stage)


def _end_lease(batch: StageBatch, stage: Stage) -> None:
    facts = stage.facts
    if facts.running:
        facts.send_lapses += 1
        expire_lease(batch, stage, _("The worker did not report before its lease ran out."))
    elif facts.looking_until:
        facts.looking_until, facts.lookup_lapses = 0, facts.lookup_lapses + 1
        facts.requests += 1
        facts.look_now = facts.look_now and facts.lookup_lapses < MOST_LAPSES
        if facts.check_at and stage.state == State.UNKNOWN and facts.lookup_lapses < MOST_LAPSES:
            facts.check_at = batch.time  # The refusal or the dispute has still not been checked.
        if facts.grant:
            facts.grant.failed_checks += 1


def expire_lease(batch: StageBatch, stage: Stage, reason: str) -> None:
    """Give up waiting for the running send. That does not stop it."""
    facts = batch.edit(stage)
    if send := facts.running:
        number = len(facts.sends)
        # An atomic stage commits with its result, under the lock that we hold: no result, no effect.
        # A local stage that is not atomic is told from it by its sends, which count as keyed.
        may_have_acted = stage.provider or send.keyed
        send.conclude(AttemptResult.LAPSED if may_have_acted else AttemptResult.NOT_SENT)
        facts.ended_at = batch.time
        stage.last_error, stage.last_error_code = reasons.dump(reason)
        # Another service's process cannot be seen. It has promised not to send after its deadline.
        if may_have_acted and stage.lane != Lane.REMOTE:
            marker = Attempt.objects.filter(stage_id=stage.id, number=number)
            facts.silent[str(number)] = marker.values_list("worker", flat=True).first() or "?"
            _end_silent_sends(stage, batch.time)
        batch.add_evidence(stage, EvidenceKind.LAPSED, Source.ENGINE, reason, attempt=number)


def _end_silent_sends(stage: Stage, time: float) -> bool:
    """True if one of them is now seen to have ended."""
    facts = stage.facts
    ended = [
        number
        for number, worker in facts.unended.items()
        if unended_sends.has_ended(worker, stage.id, number, facts.sends[number - 1].at, time)
    ]
    for number in ended:
        facts.end_send(number, time)
    return bool(ended)
