"""A stage in plain words: what is known, how we know, and what happens next."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime

from django.utils.translation import gettext as _

from reconcile.console.web.links import outside
from reconcile.console.wording import stored, terms
from reconcile.console.wording.masking import Mask, printable
from reconcile.core.states import SETTLED, Concern, Lane, Source, State, Step
from reconcile.engine.capacity.pauses import Pauses
from reconcile.models import Evidence, Gate, Stage
from reconcile.money import format_money, is_currency

# These kinds of evidence say nothing of whether the effect happened.
_REQUESTS = ("lookup_asked", "redo_granted", "redo_dropped", "later_work")
_KIND_BY_CONCERN: dict[str, str] = {Concern.MISMATCH: "mismatch", Concern.OVERDUE: "accepted"}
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
    meaning: str
    how: str
    how_at: datetime | None
    next: str
    next_at: datetime | None
    error: str
    comparison: list[Difference]
    dashboard: str
    likely: list[dict[str, str]]
    description: str


def tell(
    stage: Stage,
    siblings: dict[str, Stage],
    evidence: list[Evidence],
    pauses: Pauses,
    gate: Gate | None,
    mask: Mask,
    now: datetime,
) -> Story:
    """`evidence` is the stage's own, newest first."""
    entry = decisive(stage, evidence)
    if entry:
        how = sentence(entry)
    else:
        how = _("See the older history.") if stage.facts.sends[1:] else _("Nothing has been heard of it yet.")
    error = stored.translated(stage.last_error, stage.last_error_code, mask)
    return Story(
        stage,
        str(terms.CONCERN_MEANINGS.get(stage.concern) or terms.STATE_MEANINGS[stage.state]),
        how,
        entry.at if entry else None,
        *_next(stage, siblings, pauses, gate, now),
        error="" if stage.state == State.DONE else error,
        comparison=compare(entry.details, mask) if entry and entry.kind == "mismatch" else [],
        dashboard=dashboard(stage, stage.provider_ref),
        likely=list(_likely(stage, evidence, mask)),
        description=_(stage.definition.description) if stage.definition else "",
    )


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


def sentence(entry: Evidence) -> str:
    source = entry.actor if entry.source == Source.PERSON and entry.actor else terms.SOURCES.get(entry.source)
    pattern = str(terms.EVIDENCE.get(entry.kind, "%(source)s: %(kind)s"))
    return pattern % {"source": source, "kind": entry.kind}


def decisive(stage: Stage, evidence: list[Evidence]) -> Evidence | None:
    """The evidence that the state rests on. It is shown even if a failed lookup came after it."""
    telling = [entry for entry in evidence if entry.kind not in _REQUESTS]
    kind = _KIND_BY_CONCERN.get(stage.concern) or _KIND_BY_STATE.get(stage.state)
    return next((entry for entry in telling if entry.kind == kind), telling[0] if telling else None)


def _next(
    stage: Stage, siblings: dict[str, Stage], pauses: Pauses, gate: Gate | None, now: datetime
) -> tuple[str, datetime | None]:
    if stage.concern == Concern.NO_WORKER:
        return _("It waits for a worker that knows %s.") % stage.handler, None
    if stage.leased_until:
        return _("A worker is making the call. Its result is due"), stage.leased_until
    if stage.step:
        return _scheduled(stage, pauses, gate, now)
    earlier = [name for name in stage.after.split() if siblings[name].state != State.DONE]
    if earlier and (stage.state == State.WAITING or stage.facts.grant):
        return _("It runs once %s is done.") % ", ".join(earlier), None
    if stage.concern:
        return _("Nothing happens by itself. A person decides."), None
    if stage.state == State.ACCEPTED and stage.review_at:
        return _("We wait to hear from the provider. Without news it goes to a person"), stage.review_at
    return (_("Nothing more.") if stage.state in SETTLED else _("Nothing is scheduled.")), None


def _scheduled(stage: Stage, pauses: Pauses, gate: Gate | None, now: datetime) -> tuple[str, datetime | None]:
    if pauses.holding(stage):
        return _("It is paused, and waits until someone resumes it."), None
    if gate and gate.key_refused_at:
        return _("It waits for %s to accept our credentials, and uses no attempts.") % stage.provider, None
    if gate and gate.opened_at:
        return _("It waits for %s to recover, and uses no attempts.") % stage.provider, None
    if stage.lane == Lane.REMOTE:
        return _("It waits for another service to claim it over the API."), None
    if stage.step == Step.LOOKUP:
        what = _("A last lookup before the redo") if stage.facts.grant else _("A lookup")
    elif stage.facts.grant:
        what = _("The approved redo")
    elif stage.state == State.UNKNOWN:
        what = _("A repeat under the same reference, which the provider deduplicates")
    else:
        what = _("Another attempt") if stage.facts.sends else _("The first attempt")
    if stage.due_at and stage.due_at > now:
        return _("%s, due") % what, stage.due_at
    return _("%s, as soon as a worker is free.") % what, None


def compare(details: dict[str, object], mask: Mask | None = None) -> list[Difference]:
    """Field by field. Masked fields are compared before they are hidden, so a difference still shows."""
    expected, found = details.get("expected"), details.get("found")
    if not (isinstance(expected, dict) and isinstance(found, dict)):
        return []
    left, right = (_cells(mask.json(side) if mask else side) for side in (expected, found))
    shown_names = {name: mask.text(name) if mask else name for name in {**expected, **found}}
    return [
        Difference(shown, left.get(shown, "–"), right.get(shown, "–"), expected.get(name) != found.get(name))
        for name, shown in shown_names.items()
    ]


def _cells(side: dict[str, object]) -> dict[str, str]:
    cells = {name: printable(value) for name, value in side.items()}
    amount, currency = side.get("amount"), side.get("currency")
    if isinstance(amount, int) and is_currency(currency):
        cells["amount"] = format_money(amount, str(currency))
    return cells
