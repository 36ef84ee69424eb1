"""How incidents stand. It is read from their cases, so that the two cannot disagree."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

from django.contrib.auth import get_user_model
from django.db.models import Min, Q
from django.utils.translation import gettext as _

from reconcile.access.permissions import User, name_of, scope, sees
from reconcile.models.cases import Case, Incident, count_cases


@dataclass
class Standing:
    state: str  # "new", "escalated", "acknowledged", "resolved", or "open" in other tenants.
    owners: list[str]
    teams: list[str]
    deadline: datetime | None


def of(user: User, incidents: list[Incident]) -> dict[int, Standing]:
    unseen, owner = Q(acknowledged_at=None), f"owner__{get_user_model().USERNAME_FIELD}"
    resolved = [incident for incident in incidents if incident.resolved_at]  # They keep their last owners.
    counted = Case.objects.filter(Q(incident__in=incidents, closed_at=None) | Q(incident__in=resolved))
    cases: Any = scope(user, counted).values("incident_id", "team", owner)
    groups = cases.annotate(
        unseen=count_cases(unseen), late=count_cases(unseen & ~Q(escalated_at=None)), due=Min("deadline")
    )
    by_incident: dict[int, list[dict[str, Any]]] = {incident.id: [] for incident in incidents}
    for group in groups:
        by_incident[group["incident_id"]].append({**group, "owner": str(group[owner] or "")})
    return {incident.id: _standing(user, incident, by_incident[incident.id]) for incident in incidents}


def _standing(user: User, incident: Incident, groups: list[dict[str, Any]]) -> Standing:
    """An outage, or an incident with no cases, also counts as if it were a case."""
    if not (groups or incident.breaker_open or incident.resolved_at or sees(user, None)):
        return Standing("open", [], [], None)
    unseen = not incident.acknowledged_at
    raised = unseen and incident.level > 1  # By a deadline, or by worse news such as refused credentials.
    if incident.breaker_open or not groups:
        own = {"owner": name_of(incident.owner), "team": incident.team, "due": incident.deadline}
        groups = [*groups, {**own, "unseen": unseen, "late": raised}]
    if incident.resolved_at:
        state = "resolved"
    elif any(group["late"] or (incident.account and raised and group["unseen"]) for group in groups):
        state = "escalated"
    else:
        state = "new" if any(group["unseen"] for group in groups) else "acknowledged"
    owners, teams = (sorted({group[name] for group in groups}) for name in ("owner", "team"))
    return Standing(
        state, [name or _("Nobody") for name in owners], teams, min(group["due"] for group in groups)
    )
