"""Which buttons a person may press. A refusal says why its button is disabled."""

from collections.abc import Callable
from typing import Any

from reconcile.access import permissions, roles
from reconcile.access.permissions import User
from reconcile.access.refusals import ALLOWED, Refusal
from reconcile.cases import teams, triage
from reconcile.db import clock
from reconcile.models.cases import Case


def for_case(user: User, *cases: Case) -> dict[str, Refusal]:
    """`cases` are a finding, or those of one operation's stages. A button works if it does for any."""

    def for_any(why_not: Callable[..., Refusal], *more: Any) -> Refusal:
        refusals = [why_not(user, case, *more) for case in cases]
        return refusals[0] if all(refusals) else ALLOWED

    return {
        "take": for_any(triage.why_not_assign, user),
        "assign": for_any(triage.why_not_assign),
        "acknowledge": for_any(triage.why_not_acknowledge),
        "snooze": for_any(triage.why_not_snooze),
        "wake": for_any(triage.why_not_wake, clock.now()),
        "close": for_any(triage.why_not_close),
    }


def for_many(user: User) -> dict[str, Refusal]:
    """Before any row is chosen, only the role can be judged."""
    return {
        **dict.fromkeys(("take", "acknowledge", "snooze", "close"), permissions.why_not(user, "triage")),
        **{
            action: permissions.why_not(user, action) for action in ("assign", "look_up", "propose", "cancel")
        },
    }


def assignees() -> dict[str, Any]:
    return {"people": list(roles.people()), "teams": [team.name for team in teams.all_teams()]}
