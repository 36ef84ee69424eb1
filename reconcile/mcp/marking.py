"""Marking text from providers and users, so that an agent can tell it from Reconcile's own words."""

from typing import Any

# Fields that Reconcile or a declaration fills. Any other is marked, including one that a later API adds.
_OURS = {
    *("id", "operation", "operation_id", "status", "user_status", "created_at", "settled_at"),
    *("name", "state", "concern", "attempts", "next", "step", "due_at", "claimable"),
    *("stage", "at", "source", "kind", "attempt", "state_before", "state_after"),
    *("action", "risk", "expires_at", "url"),
    *("more", "index_is_behind"),
}
_OURS_IN_A_REVIEW = {"rule", "requirement", "line"}  # The rest may quote the code, which anyone can propose.


def marked(shown: dict[str, Any]) -> dict[str, Any]:
    """Takes any answer of the API."""
    return {name: _field(name, value) for name, value in shown.items()}


def _field(name: str, value: Any) -> Any:
    if name == "items":
        return [marked(item) for item in value]
    if name == "stages":  # A proposal has only a status for each.
        return {stage: marked(about) if isinstance(about, dict) else about for stage, about in value.items()}
    return value if name in _OURS else _untrusted(value)


def marked_review(row: dict[str, Any]) -> dict[str, Any]:
    return {name: value if name in _OURS_IN_A_REVIEW else _untrusted(value) for name, value in row.items()}


def _untrusted(value: Any) -> Any:
    return value if value in (None, "", [], {}) else {"untrusted": value}
