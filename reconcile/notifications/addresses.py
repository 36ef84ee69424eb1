"""Where a message leads. A link only opens a page, and never acts."""

from typing import Any
from urllib.parse import urlencode, urljoin

from django.urls import NoReverseMatch, reverse

from reconcile import conf
from reconcile.access.permissions import User
from reconcile.models.cases import Note
from reconcile.models.messages import Kind, Message


def of_message(message: Message) -> str:
    if message.note:
        return _of_note(message.note)
    if message.proposal_id:
        return _path("proposal", message.proposal_id)
    if message.kind == Kind.HELD:
        return _path("restore")
    if case := message.case:
        return _path("operation", case.operation_id) if case.stage_id else _path("case", case.id)
    if message.incident_id:
        # The mark leads on to the operation's own page if, by then, the incident is about no other.
        return _path("incident", message.incident_id, query="alert")
    if message.kind == Kind.ASSIGNED:
        return _path("queue", query=urlencode({"view": "mine"})) if message.count else _path("incidents")
    return _path("providers")


def _of_note(note: Note) -> str:
    if note.team_id:
        return _path("team", note.team_id)
    if note.incident_id:
        return _path("incident", note.incident_id)
    return _path("case", note.case_id) if note.case_id else _path("operation", note.operation_id)


def of_preferences() -> str:
    return _path("preferences")


def _path(name: str, *args: Any, query: str = "") -> str:
    try:
        return reverse(f"reconcile:{name}", args=args) + (f"?{query}" if query else "")
    except NoReverseMatch:  # A worker's URLconf need not include the console.
        return ""


def outside(path: str, reader: User = None) -> str:
    """The whole address, or "" without BASE_URL. A reader with no password is taken to single sign-on."""
    base = conf.options().base_url
    if path and reader and not reader.has_usable_password():
        path += "&sso" if "?" in path else "?sso"
    return urljoin(base, path) if base else ""
