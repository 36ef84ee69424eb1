"""A stage in plain words: what is known, how we know, and what happens next."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime

from babel.lists import format_list
from django.utils.translation import get_language, ngettext, to_locale
from django.utils.translation import gettext as _

from reconcile.cases.doubt import is_late, may_have_been_redone, shown_state
from reconcile.console.web.links import outside
from reconcile.console.wording import stored, terms, times
from reconcile.console.wording.masking import Mask, printable
from reconcile.core import attempt_logs
from reconcile.core.facts import AttemptResult
from reconcile.core.states import REMOTE_LANES, SETTLED, Children, Concern, Source, State, Step
from reconcile.db import clock
from reconcile.engine import undos, withdrawal
from reconcile.engine.capacity.pauses import Pauses
from reconcile.engine.situations import situation_of
from reconcile.models import Evidence, Stage
from reconcile.models.controls import BaseGate
from reconcile.money import format_money, is_currency
from reconcile.restores.recovery import COPIED

# These kinds of evidence say nothing of whether the effect happened.
_REQUESTS = ("amended", "lookup_asked", "redo_granted", "redo_dropped", "later_work", "withdrawn")
_KIND_BY_CONCERN = {
    "mismatch": "mismatch",
    "overdue": "accepted",
    "exhausted": "retry",
    "code_error": "retry",
}
_KIND_BY_STATE = {"done": "done", "accepted": "accepted", "missing": "absent", "failed": "rejected"}


@dataclass
class Difference:
    field: str
    expected: str
    found: str
    differs: bool


@dataclass
class Story:
    stage: Stage
    state: str
    meaning: str
    how: str
    how_at: datetime | None
    next: str
    next_at: datetime | None
    error: str
    error_is_a_ruling: bool
    comparison: list[Difference]
    dashboard: str
    likely: list[dict[str, str]]
    description: str
    facts: list[tuple[str, str]]  # What came with the evidence that the state rests on.
    is_held: bool  # Its next step waits until a person resumes it or mends the credentials.


def tell(
    stage: Stage,
    siblings: dict[str, Stage],
    evidence: list[Evidence],
    pauses: Pauses,
    gate: BaseGate | None,
    mask: Mask,
    now: datetime,
) -> Story:
    """`evidence` is the stage's own, newest first."""
    entry = None if stage.facts.children else decisive(stage, evidence)  # Theirs is what counts.
    unshown = _("See the older history.") if stage.facts.sends[1:] and not stage.facts.children else ""
    how = sentence(entry, stage) if entry else unshown
    error = stored.translated(stage.last_error, stage.last_error_code, mask)
    meaning = _own_meaning(stage, entry, mask) or _meaning(stage, entry, now)
    is_copied = stage.handler == COPIED and stage.provider and stage.state != State.DONE
    if is_copied or may_have_been_redone(stage, pauses):
        meaning += " " + _("That is as of the backup. It may have been sent since.")
    forgotten = pauses.may_have_forgotten(stage, now)
    return Story(
        stage,
        shown_state(stage, pauses, now),
        _("It may have been sent after the backup was taken.") if forgotten else meaning,
        how,
        entry.at if entry else None,
        *_next(stage, siblings, pauses, gate, now),
        error="" if stage.state == State.DONE and stage.concern != Concern.STALLED else error,
        error_is_a_ruling=any(
            each.source == Source.PERSON and each.reason == stage.last_error for each in evidence
        ),
        comparison=compare(entry.details, mask) if entry else [],
        dashboard=dashboard(stage, stage.provider_ref),
        likely=list(_likely(stage, evidence, mask)),
        description=_(stage.definition.description) if stage.definition else "",
        facts=list(_facts(entry.details, mask)) if entry else [],
        is_held=bool(stage.step and not stage.leased_until)
        and bool(pauses.holding(stage) or (gate and gate.key_refused_at)),
    )


def condition(stage: Stage) -> str:
    """Its concern where that says more of the effect, and otherwise its state."""
    return stage.concern if stage.concern in terms.CONCERN_MEANINGS else stage.state


def _meaning(stage: Stage, entry: Evidence | None, now: datetime) -> str:
    if stage.state == State.SENDING and is_late(stage, now):
        return str(terms.STATE_MEANINGS[State.UNKNOWN])
    if stage.operation.is_watched and (of_a_job := terms.JOB_MEANINGS.get(stage.concern or stage.state)):
        return str(of_a_job)
    if may_have_run_in_part(stage):
        return _("Its effect does not stand, but the function has run, and may have done part of its work.")
    if children := stage.facts.children:
        is_undoing = stage.operation.abandoned_at and children not in (Children.UNDONE, Children.UNREAD)
        return str(terms.CHILDREN_NOT_UNDONE if is_undoing else terms.CHILDREN_MEANINGS[children])
    if stage.state == State.CANCELLED and stage.facts.is_mismatched(stage.reference):
        return str(terms.CONCERN_MEANINGS[Concern.MISMATCH])
    if stage.state == State.WAITING and stage.facts.sends:
        return str(terms.STATE_MEANINGS[State.READY])
    if stage.concern == Concern.REJECTED and entry and withdrawal.is_ruling(entry):
        return str(terms.STATE_MEANINGS[State.FAILED])
    if stage.concern == Concern.REJECTED and not stage.provider:
        return str(terms.REFUSED_HERE)
    if stage.concern == Concern.REJECTED and stage.was_stopped_here:
        return str(terms.REFUSED_UNSENT)
    return str(terms.CONCERN_MEANINGS.get(stage.concern) or terms.STATE_MEANINGS[stage.state])


def may_have_run_in_part(stage: Stage) -> bool:
    """Of a protected function that has no `one_effect`."""
    if stage.definition is None or stage.definition.one_effect or stage.concern == Concern.MISMATCH:
        return False
    has_run = any(send.verdict != AttemptResult.NOT_SENT for send in stage.facts.sends)
    return has_run and stage.state in (State.MISSING, State.FAILED, State.CANCELLED)


def _own_meaning(stage: Stage, entry: Evidence | None, mask: Mask) -> str:
    """The stage's own sentence. It speaks of what its code checks, which a person's ruling does not."""
    own = stage.definition.wording.get(condition(stage)) if stage.definition else None
    is_ruled = entry is not None and entry.source == Source.PERSON and entry.kind != "cancelled"
    if (
        not own
        or is_ruled
        or stage.operation.erased_at
        or ("{provider_ref}" in own and not stage.provider_ref)
    ):
        return ""
    ids = {"{reference}": stage.reference, "{provider_ref}": stage.provider_ref}
    return re.sub("|".join(map(re.escape, ids)), lambda found: mask.text(ids[found[0]]), _(own))


def _facts(details: dict[str, object], mask: Mask) -> Iterator[tuple[str, str]]:
    """The plain values, less those that the comparison shows. The timeline has them all."""
    compared = details.get("found")
    for name, value in details.items():
        if isinstance(value, dict | list) or (isinstance(compared, dict) and name in compared):
            continue
        [(name, shown)] = mask.fields({name: value})
        if name.endswith("_at"):
            with suppress(ValueError, OverflowError):
                if (moment := datetime.fromisoformat(shown)).tzinfo:  # Nothing says whose zone it lacks.
                    shown = f"{times.exact(moment)} ({times.relative(moment, clock.local_time())})"
        yield name, shown


def dashboard(stage: Stage, provider_ref: str) -> str:
    provider = stage.definition.provider if stage.definition else None
    return outside(provider.dashboard_url(provider_ref, stage.reference)) if provider else ""


def _likely(stage: Stage, evidence: list[Evidence], mask: Mask) -> Iterator[dict[str, str]]:
    """What the last lookup saw that resembles this stage, where the provider keeps no reference."""
    last = next((entry for entry in evidence if entry.source == Source.LOOKUP), None)
    matches = last.details.get("likely") if last and stage.state == State.UNKNOWN else None
    for match in matches if isinstance(matches, list) else []:
        if isinstance(match, dict) and match.get("provider_ref"):
            provider_ref = str(match["provider_ref"])
            hints = [str(match[name]) for name in ("status", "at", "why") if match.get(name)]
            about = " · ".join(stored.translated(hint, mask=mask) for hint in hints)
            yield {"provider_ref": provider_ref, "about": about, "dashboard": dashboard(stage, provider_ref)}


def sentence(entry: Evidence, stage: Stage) -> str:
    if stage.facts.children and (entry.source, entry.kind) == (Source.REPLY, "done"):
        return _("It started its children.")
    if entry.source == Source.ENGINE and entry.kind in terms.UNSIGNED:
        return str(terms.UNSIGNED[entry.kind])
    if entry.source == Source.QUEUE:
        return str(terms.RUN_EVIDENCE.get(entry.kind, entry.kind))
    source = entry.actor if entry.source == Source.PERSON and entry.actor else terms.SOURCES.get(entry.source)
    if entry.source == Source.REPLY and _is_of_our_code(entry, stage):
        source = _("Our own code")
    elif entry.source == Source.REPLY and _had_no_reply(entry):
        source = _("The attempt")
    kind = "unknown" if entry.kind == "retry" and entry.source != Source.REPLY else entry.kind
    return str(terms.EVIDENCE.get(kind, "%(source)s: %(kind)s")) % {"source": source, "kind": kind}


def _is_of_our_code(entry: Evidence, stage: Stage) -> bool:
    if not stage.provider or entry.attempt in stage.facts.stopped_here:
        return True
    log = attempt_logs.stored_in(entry.details) if entry.kind == "unknown" else None
    return log is not None and log.is_bug


def _had_no_reply(entry: Evidence) -> bool:
    if entry.kind not in ("retry", "unknown"):
        return False
    log = attempt_logs.stored_in(entry.details)
    return not (log and log.requests and log.requests[-1].status)


def decisive(stage: Stage, evidence: list[Evidence]) -> Evidence | None:
    """The evidence that the state rests on. It is shown even if a failed lookup came after it."""
    withdrawn = set(map(withdrawal.withdrawn_id, evidence))
    telling = [entry for entry in evidence if entry.kind not in _REQUESTS and entry.id not in withdrawn]
    kind = _KIND_BY_CONCERN.get(stage.concern) or _KIND_BY_STATE.get(stage.state)
    return next((entry for entry in telling if entry.kind == kind), telling[0] if telling else None)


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


def _next(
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
    if stage.step:
        return _scheduled(stage, siblings, pauses, gate, now)
    if stage.facts.children and stage.state == State.ACCEPTED:
        return _("It waits for its children. One that needs a person has its own case."), None
    if stage.operation.abandoned_at and (waiting := _undo_waits(stage, siblings)):
        return waiting, None
    earlier = waits_for(stage, siblings)
    if earlier and stage.facts.grant:
        return approved_but_waiting(earlier), None
    if earlier and stage.state == State.WAITING:
        pattern = ngettext("It waits until %s is done.", "It waits until %s are done.", len(earlier))
        return pattern % listed(earlier), None
    if stage.operation.is_watched and stage.state == State.ACCEPTED:
        return _("Its result comes back here. Without one it goes to a person"), stage.review_at
    if stage.concern:
        return "", None  # Its case says what a person is to do.
    if stage.state == State.ACCEPTED and stage.definition:
        overdue_at = clock.as_datetime(situation_of(stage, siblings, now.timestamp()).overdue_at)
        return _("We wait to hear from the provider. Without news it goes to a person"), overdue_at
    return ("" if stage.state in SETTLED else _("Nothing is scheduled.")), None


def _undo_waits(stage: Stage, siblings: dict[str, Stage]) -> str:
    """What becomes of a stage of abandoned work, or of its undo, where that is not plain from its state."""
    done = siblings[stage.facts.undoes or stage.name]
    undo = undos.undo_of(done, siblings)
    if done.facts.children and not (done.facts.holds_children and undos.must_wait(done, siblings)):
        return ""
    if undo and undo.state == State.DONE:
        is_undone = stage is not undo and undos.is_clear(done, siblings)
        return _("It has been undone by %s.") % undo.name if is_undone else ""
    if not (done.facts.children or done.state == State.DONE) or not undos.has_undo(done):
        return ""
    if done.operation.undo_waits:
        return _("Its parent holds its undo back.")
    if names := [other.name for other in undos.in_the_way(done, siblings)]:
        return _("No undo is sent while anything of %s may stand.") % listed(names)
    return ""


def holding(of_account: BaseGate | None, of_provider: BaseGate | None) -> BaseGate | None:
    """The gate that says why a stage waits."""
    return of_provider if of_account is None or (of_provider and of_provider.opened_at) else of_account


def _scheduled(
    stage: Stage, siblings: dict[str, Stage], pauses: Pauses, gate: BaseGate | None, now: datetime
) -> tuple[str, datetime | None]:
    if pauses.awaits_restore(stage):
        return _("This database seems to have been restored, moved or copied, so no work is sent."), None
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
    if gate and gate.account is not None and gate.hold_until > now.timestamp():
        return _("The provider asked this account to wait. It goes on"), clock.as_datetime(gate.hold_until)
    if gate and gate.key_refused_at:
        return _(
            "It waits for %s to accept our credentials, and may be tried as a probe."
        ) % stage.provider, None
    if gate and gate.opened_at:
        return _("It waits for %s to recover, and may be tried as a probe.") % stage.provider, None
    if pauses.may_have_forgotten(stage, now):
        return _("It is sent only if that is safe. If doubt remains, it goes to a person."), None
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
    if stage.due_at and stage.due_at > now:
        return _("%s, due") % what, stage.due_at
    if gate and gate.hold_until > now.timestamp():
        return _("The provider asked us to wait. It goes on"), clock.as_datetime(gate.hold_until)
    return _("%s, due now.") % what, None


def compare(details: dict[str, object], mask: Mask | None = None) -> list[Difference]:
    """Field by field. Masked fields are compared before they are hidden, so a difference still shows."""
    expected, found = details.get("expected"), details.get("found")
    if not (isinstance(expected, dict) and isinstance(found, dict)):
        return []
    left, right = (_cells(mask.json(side) if mask else side) for side in (expected, found))
    shown_names = {name: mask.text(name) if mask else name for name in {**expected, **found}}
    differing = {name for name in shown_names if expected.get(name) != found.get(name)}
    if _cells(expected).get("amount") != _cells(found).get("amount") and "currency" in differing:
        differing.add("amount")  # The same number, of other money.
    return [
        Difference(shown, left.get(shown, "–"), right.get(shown, "–"), name in differing)
        for name, shown in shown_names.items()
    ]


def _cells(side: dict[str, object]) -> dict[str, str]:
    cells = {name: printable(value) for name, value in side.items()}
    amount, currency = side.get("amount"), side.get("currency")
    if isinstance(amount, int) and is_currency(currency):
        cells["amount"] = format_money(amount, str(currency))
    return cells
