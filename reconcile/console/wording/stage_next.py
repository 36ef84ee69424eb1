"""What happens next to a stage, or what it waits for."""

from collections.abc import Sequence
from datetime import datetime

from babel.lists import format_list
from django.utils.translation import get_language, ngettext, to_locale
from django.utils.translation import gettext as _

from reconcile.cases.doubt import is_late
from reconcile.core.states import REMOTE_LANES, SETTLED, Concern, State, Step
from reconcile.db import clock
from reconcile.engine import undos
from reconcile.engine.capacity.pauses import Pauses
from reconcile.engine.situations import situation_of
from reconcile.models import Stage, Worker
from reconcile.models.controls import BaseGate
from reconcile.restores.recovery import COPIED


def listed(names: Sequence[str]) -> str:
    return format_list(names, locale=to_locale(get_language() or "en"))


def waits_for(stage: Stage, siblings: dict[str, Stage]) -> list[str]:
    return [name for name in stage.after.split() if siblings[name].state != State.DONE]


def approved_but_waiting(earlier: list[str]) -> str:
    pattern = ngettext(
        "The redo is approved, and waits until %s is done.",
        "The redo is approved, and waits until %s are done.",
        len(earlier),
    )
    return pattern % listed(earlier)


def what_follows(
    stage: Stage, siblings: dict[str, Stage], pauses: Pauses, gate: BaseGate | None, now: datetime
) -> tuple[str, datetime | None]:
    if stage.handler == COPIED:
        return ("" if stage.state in SETTLED else _("Nothing is scheduled.")), None
    if stage.concern == Concern.NO_WORKER:
        return _("It waits for a worker that knows %s.") % stage.handler, None
    if is_late(stage, now):
        return _("The worker has not reported. Its result was due"), stage.leased_until
    if stage.leased_until:
        return _("A worker is making the call. Its result is due"), stage.leased_until
    is_to_be_sent = stage.step == Step.SEND or (stage.state == State.WAITING and not stage.is_undo)
    if is_to_be_sent and stage.expires_at and stage.expires_at <= now:
        return _("The work has expired."), None
    if stage.facts.grant and stage.facts.grant.expires <= now.timestamp():
        return _("The approval expired before the redo could be sent."), None
    if stage.step:
        return _scheduled(stage, siblings, pauses, gate, now)
    if stage.facts.children and stage.state == State.ACCEPTED:
        return _("It waits for its children."), None
    if stage.operation.abandoned_at and (waiting := _undo_waits(stage, siblings)):
        return waiting, None
    earlier = waits_for(stage, siblings)
    if earlier and stage.facts.grant:
        return approved_but_waiting(earlier), None
    if earlier and stage.state == State.WAITING:
        pattern = ngettext("It waits until %s is done.", "It waits until %s are done.", len(earlier))
        return pattern % listed(earlier), None
    if stage.operation.is_watched and stage.state == State.ACCEPTED:
        sentence = _("Its result comes back here. Without one it goes to a person")
        return _until_overdue(sentence, stage.facts.queued_until, now)
    if stage.concern:
        return "", None  # Its case says what a person is to do.
    if stage.state == State.ACCEPTED and stage.definition:
        sentence = _("We wait to hear from the provider. Without news it goes to a person")
        return _until_overdue(sentence, situation_of(stage, siblings, now.timestamp()).overdue_at, now)
    return ("" if stage.state in SETTLED else _("Nothing is scheduled.")), None


def _until_overdue(sentence: str, at: float, now: datetime) -> tuple[str, datetime | None]:
    if at <= now.timestamp():
        return _("Its result is overdue. The next sweep passes it to a person."), None
    return sentence, clock.as_datetime(at)


def _undo_waits(stage: Stage, siblings: dict[str, Stage]) -> str:
    """What becomes of a stage of abandoned work, or of its undo, where that is not plain from its state."""
    done = siblings[stage.facts.undoes or stage.name]
    undo = undos.undo_of(done, siblings)
    if done.facts.children and not (done.facts.holds_children and undos.must_wait(done, siblings)):
        return ""
    if undo and undo.state == State.DONE:
        is_undone = stage is not undo and done.state == State.DONE and undos.is_clear(done, siblings)
        return _("It has been undone by %s.") % undo.name if is_undone else ""
    if not (done.facts.children or done.state == State.DONE) or not undos.has_undo(done):
        return ""
    if done.operation.undo_waits:
        return _("Its parent holds its undo back.")
    if names := [other.name for other in undos.in_the_way(done, siblings)]:
        return _("No undo is sent while an effect of %s may stand.") % listed(names)
    return ""


def _scheduled(
    stage: Stage, siblings: dict[str, Stage], pauses: Pauses, gate: BaseGate | None, now: datetime
) -> tuple[str, datetime | None]:
    if pauses.awaits_restore(stage):
        return _("It is held until someone says what happened to this database."), None
    if pauses.holding(stage):
        return _("It is paused, and waits until someone resumes it."), None
    earliest = max(now, stage.due_at or now, clock.as_datetime(gate.hold_until) if gate else now)
    if stage.step == Step.SEND and stage.expires_at and stage.expires_at <= earliest:
        return _("Its next attempt would come after the work’s expiry, so it is not made."), None
    then = situation_of(stage, siblings, earliest.timestamp())
    is_a_repeat = stage.step == Step.SEND and stage.provider and not stage.facts.grant and then.is_a_repeat
    if is_a_repeat and stage.definition and not then.window_is_open:
        return _("A repeat would come too late for the provider to recognise it, so none is made."), None
    if gate and gate.account is not None and (gate.key_refused_at or gate.opened_at):
        return _(
            "It waits for the tenant's account at %s to work, and may be tried as a probe."
        ) % stage.provider, None
    if gate and gate.key_refused_at:
        return _(
            "It waits for %s to accept our credentials, and may be tried as a probe."
        ) % stage.provider, None
    if gate and gate.opened_at:
        return _("It waits for %s to recover, and may be tried as a probe.") % stage.provider, None
    if pauses.may_have_forgotten(stage, now):
        return _("It is sent only if that is safe. If doubt remains, it goes to a person."), None
    if earliest > now and stage.is_due(now):
        return _("The provider asked us to wait. That ends"), earliest
    if stage.lane in REMOTE_LANES:
        return _("It waits for another service to claim it over the API."), None
    if stage.step == Step.LOOKUP:
        what = _("A last lookup before the redo") if stage.facts.grant else _("A lookup")
    elif stage.facts.grant:
        what = _("The approved redo")
    elif is_a_repeat:
        what = _("A repeat under the same reference, which the provider deduplicates")
    else:
        what = _("Another attempt") if stage.facts.sends else _("The first attempt")
    if earliest > now:
        return _("%s, due") % what, earliest
    if stage.handler in Worker.objects.alive(now).handlers_by_lane()[stage.operation.lane]:
        return _("%s, due now.") % what, None
    return _("%s, due now.") % what + " " + _("It waits for a worker that knows %s.") % stage.handler, None
