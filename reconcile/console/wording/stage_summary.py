"""A stage in plain words: what is known, how we know, and what happens next."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime

from django.utils.translation import gettext as _

from reconcile.cases.doubt import is_late, may_have_been_redone, shown_state
from reconcile.console.web.links import outside
from reconcile.console.wording import stored, terms, times
from reconcile.console.wording.masking import Mask, printable
from reconcile.console.wording.stage_next import what_follows
from reconcile.core import attempt_logs
from reconcile.core.facts import AttemptResult
from reconcile.core.states import Children, Concern, Source, State
from reconcile.db import clock
from reconcile.engine import withdrawal
from reconcile.engine.capacity.pauses import Pauses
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
        *what_follows(stage, siblings, pauses, gate, now),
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
    kind = stage.concern if stage.concern == Concern.POSSIBLY_TWICE else stage.state
    kind = Concern.JOB_FAILED if kind == State.FAILED else kind
    if stage.operation.is_watched and (of_a_job := terms.JOB_MEANINGS.get(kind)):
        return str(of_a_job)
    if may_have_run_in_part(stage):
        return _("Its effect does not stand, but the function has run, and may have done part of its work.")
    if children := stage.facts.children:
        is_undoing = stage.operation.abandoned_at and children not in (Children.UNDONE, Children.UNREAD)
        return str(terms.CHILDREN_NOT_UNDONE if is_undoing else terms.CHILDREN_MEANINGS[children])
    if stage.facts.is_mismatched(stage.reference):
        return str(terms.CONCERN_MEANINGS[Concern.MISMATCH])
    if stage.state == State.WAITING and stage.facts.sends:
        return str(terms.STATE_MEANINGS[State.READY])
    if stage.concern == Concern.REJECTED and entry and withdrawal.is_ruling(entry):
        return str(terms.STATE_MEANINGS[State.FAILED])
    if stage.concern == Concern.REVERSED and entry and withdrawal.is_ruling(entry):
        return _("A person recorded that it failed.")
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


def holding(of_account: BaseGate | None, of_provider: BaseGate | None) -> BaseGate | None:
    """The gate that says why a stage waits."""
    return of_provider if of_account is None or (of_provider and of_provider.opened_at) else of_account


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
