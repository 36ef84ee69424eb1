"""A stage in plain words: what is known, how we know, and what happens next."""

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

_REQUESTS = (
    "lookup_asked",
    "redo_granted",
    "redo_dropped",
    "later_work",
)  # They say nothing of what happened.


@dataclass
class Difference:
    field: str
    expected: str
    found: str
    differs: bool


@dataclass
class Story:
    stage: Stage
    known: str
    how: str
    how_at: datetime | None
    next: str
    next_at: datetime | None
    error: str
    comparison: list[Difference]
    dashboard: str
    likely: list[dict[str, str]]

    @property
    def description(self) -> str:
        given = self.stage.definition.description if self.stage.definition else ""
        return given and _(given)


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
    line = decisive(stage, evidence)
    if line:
        how = sentence(line)
    else:
        how = _("See the older history.") if stage.facts.sends[1:] else _("Nothing has been heard of it yet.")
    return Story(
        stage,
        str(terms.KNOWN_BY_CONCERN.get(stage.concern) or terms.KNOWN[stage.state]),
        how,
        line.at if line else None,
        *_next(stage, siblings, pauses, gate, now),
        error="" if stage.state == State.DONE else stored.translated(mask.text(stage.last_error)),
        comparison=compare(line.details, mask) if line and line.kind == "mismatch" else [],
        dashboard=dashboard(stage, stage.provider_ref),
        likely=_likely(stage, evidence, mask),
    )


def dashboard(stage: Stage, provider_ref: str) -> str:
    provider = stage.definition.provider if stage.definition else None
    return outside(provider.dashboard_url(provider_ref, stage.reference)) if provider else ""


def _likely(stage: Stage, evidence: list[Evidence], mask: Mask) -> list[dict[str, str]]:
    """What the last lookup saw that resembles this stage, where the provider keeps no reference."""
    last = next((line for line in evidence if line.source == Source.LOOKUP), None)
    matches = last.details.get("likely") if last and stage.state == State.UNKNOWN else None
    return [
        {
            "provider_ref": str(each["provider_ref"]),
            "about": " · ".join(
                stored.translated(mask.text(str(each[name])))
                for name in ("status", "at", "why")
                if each.get(name)
            ),
            "dashboard": dashboard(stage, str(each["provider_ref"])),
        }
        for each in (matches if isinstance(matches, list) else [])
        if isinstance(each, dict) and each.get("provider_ref")
    ]


def sentence(line: Evidence) -> str:
    source = line.actor if line.source == Source.PERSON and line.actor else terms.SOURCES.get(line.source)
    return str(terms.EVIDENCE.get(line.kind, "%(source)s: %(kind)s")) % {"source": source, "kind": line.kind}


def decisive(stage: Stage, evidence: list[Evidence]) -> Evidence | None:
    """The line that the state rests on, which a later failed lookup must not push out of sight."""
    telling = [line for line in evidence if line.kind not in _REQUESTS]
    if stage.concern == Concern.MISMATCH:
        kinds = ["mismatch"]
    elif stage.concern == Concern.OVERDUE:
        kinds = ["accepted"]
    else:
        by_state = {"done": ["done"], "accepted": ["accepted"], "missing": ["absent"], "failed": ["rejected"]}
        kinds = by_state.get(stage.state, [])
    return next((line for line in telling if line.kind in kinds), telling[0] if telling else None)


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
    return [
        Difference(shown, left.get(shown, "–"), right.get(shown, "–"), expected.get(name) != found.get(name))
        for name, shown in ((each, mask.text(each) if mask else each) for each in {**expected, **found})
    ]


def _cells(side: dict[str, object]) -> dict[str, str]:
    cells = {name: printable(value) for name, value in side.items()}
    amount, currency = side.get("amount"), side.get("currency")
    if isinstance(amount, int) and is_currency(currency):
        cells["amount"] = format_money(amount, str(currency))
    return cells
