"""Which buttons a person may press. A refusal says why its button is disabled."""

from typing import Any

from reconcile.access import permissions, roles
from reconcile.access.permissions import User
from reconcile.access.refusals import Refusal
from reconcile.cases import teams, triage
from reconcile.models.cases import Case


def for_case(user: User, case: Case) -> dict[str, Refusal]:
    return {
        "take": triage.why_not_assign(user, case, user),
        "assign": triage.why_not_assign(user, case),
        "acknowledge": triage.why_not_acknowledge(user, case),
        "snooze": triage.why_not_snooze(user, case),
        "close": triage.why_not_close(user, case),
    }


def for_many(user: User) -> dict[str, Refusal]:
    """Before any row is chosen, only the role can be judged."""
    return {
        **dict.fromkeys(("take", "acknowledge", "snooze", "close"), permissions.why_not(user, "triage")),
        **{action: permissions.why_not(user, action) for action in ("assign", "look_up", "propose")},
    }


def assignees() -> dict[str, Any]:
    return {"people": list(roles.people()), "teams": [team.name for team in teams.all_teams()]}
