"""What happened to an operation, in one sentence."""

from collections.abc import Iterable
from datetime import datetime

from django.utils.html import format_html
from django.utils.translation import gettext, ngettext_lazy, pgettext

from reconcile.cases.doubt import shown_state
from reconcile.console.wording import terms
from reconcile.console.wording.stage_next import listed
from reconcile.console.wording.stage_summary import condition
from reconcile.core.states import Children, Concern, State
from reconcile.engine.capacity.pauses import Pauses
from reconcile.models import Stage

_UNDER_WAY = ngettext_lazy("%(names)s is under way", "%(names)s are under way", "n")
_CLAUSES = {
    "waiting": ngettext_lazy("%(names)s has not started", "%(names)s have not started", "n"),
    "ready": ngettext_lazy("%(names)s is still to run", "%(names)s are still to run", "n"),
    "sending": _UNDER_WAY,
    "accepted": _UNDER_WAY,
    "unknown": ngettext_lazy("%(names)s has an unknown outcome", "%(names)s have unknown outcomes", "n"),
    "overdue": ngettext_lazy(
        "%(names)s is accepted but not confirmed", "%(names)s are accepted but not confirmed", "n"
    ),
    "done": ngettext_lazy("%(names)s is done", "%(names)s are done", "n"),
    "missing": ngettext_lazy("%(names)s is missing", "%(names)s are missing", "n"),
    "mismatch": ngettext_lazy(
        "%(names)s is not what was expected", "%(names)s are not what was expected", "n"
    ),
    "failed": ngettext_lazy("%(names)s has failed", "%(names)s have failed", "n"),
    "exhausted": ngettext_lazy(
        "%(names)s has run out of attempts", "%(names)s have run out of attempts", "n"
    ),
    "code_error": ngettext_lazy(
        "%(names)s was stopped by an error in our code", "%(names)s were stopped by errors in our code", "n"
    ),
    "rejected": ngettext_lazy("%(names)s was refused", "%(names)s were refused", "n"),
    "reversed": ngettext_lazy("%(names)s was reversed", "%(names)s were reversed", "n"),
    "duplicate": ngettext_lazy(
        "%(names)s has happened more than once", "%(names)s have happened more than once", "n"
    ),
    "contradiction": ngettext_lazy(
        "%(names)s has conflicting evidence", "%(names)s have conflicting evidence", "n"
    ),
    "undone": ngettext_lazy("%(names)s has been undone", "%(names)s have been undone", "n"),
    "expired": ngettext_lazy("%(names)s has expired", "%(names)s have expired", "n"),
    "cancelled": ngettext_lazy("%(names)s was cancelled", "%(names)s were cancelled", "n"),
}


def of(stages: Iterable[Stage], pauses: Pauses, now: datetime) -> str:
    """Such as "file is done; notify has an unknown outcome.", with the stages' names marked up."""
    names: dict[str, list[str]] = {}
    stages = list(stages)
    done = {stage.name: stage for stage in stages if condition(stage) == State.DONE}
    undone = {stage.facts.undoes for stage in done.values() if stage.is_undo} & done.keys()
    for stage in stages:
        if stage.operation.is_watched:  # Its one stage is the job itself.
            return _of_job(stage, shown_state(stage, pauses, now))
        kind = condition(stage) if condition(stage) in _CLAUSES else stage.state
        if shown_state(stage, pauses, now) != stage.state:
            kind = State.UNKNOWN
        elif kind in (State.WAITING, State.READY) and stage.expires_at and stage.expires_at <= now:
            kind = "expired"
        elif kind == Concern.REJECTED and stage.facts.ruled_failed:  # A ruling may mean a reversal.
            kind = State.FAILED
        elif kind == State.WAITING and stage.facts.sends:
            kind = State.READY
        if stage.is_undo and stage.facts.undoes in undone:
            continue
        if stage.name in undone or stage.facts.children == Children.UNDONE:
            kind = "undone"
        names.setdefault(kind, []).append(stage.name)
    clauses = [_clause(kind, alike) for kind, alike in names.items()]
    marked = (format_html("<strong>{}</strong>", name) for alike in names.values() for name in alike)
    sentence = pgettext("between clauses", "; ").join(clauses) + pgettext("full stop", ".")
    return format_html(sentence, *marked) if clauses else ""


def _of_job(stage: Stage, state: str) -> str:
    if stage.concern == Concern.POSSIBLY_TWICE:
        return gettext("The job may have done its work twice.")
    if state == State.UNKNOWN:
        return gettext("The job may or may not have done its work.")
    sentence = terms.JOB_MEANINGS.get(Concern.JOB_FAILED if state == State.FAILED else state)
    return str(sentence or terms.STATE_MEANINGS[state])


def _clause(kind: str, names: list[str]) -> str:
    """With a place for each name."""
    return _CLAUSES[kind] % {"n": len(names), "names": listed(["{}"] * len(names))}
