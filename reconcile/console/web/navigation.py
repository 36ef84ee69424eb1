"""The links down the side of every page."""

from collections.abc import Iterator
from typing import Any

from django.http import HttpRequest
from django.urls import NoReverseMatch, reverse
from django.utils.translation import gettext_lazy as _

from reconcile.access import permissions

# A route's name, its label, the key that follows "g", and the permission that it needs in every tenant.
_LINKS = [
    ("reconcile:overview", _("Overview"), "h", ""),
    ("demo:tour", _("Demo"), "d", "reconcile.view"),
    ("reconcile:inbox", _("Inbox"), "n", ""),
    ("reconcile:queue", _("Queue"), "q", ""),
    ("reconcile:incidents", _("Incidents"), "i", ""),
    ("reconcile:approvals", _("Approvals"), "a", ""),
    ("reconcile:operations", _("Operations"), "o", ""),
    ("reconcile:providers", _("Providers"), "p", ""),
    ("reconcile:trends", _("Trends"), "e", ""),
    ("reconcile:teams", _("Teams"), "t", ""),
    ("reconcile:statements", _("Statements"), "s", ""),
    ("reconcile:review", _("Review"), "r", ""),
    ("reconcile:audit", _("Audit log"), "l", ""),
    ("site:users", _("Users"), "u", "reconcile.administer"),
]


def url_if_installed(name: str) -> str:
    try:
        return reverse(name)
    except NoReverseMatch:  # The demo and the standalone site may not be installed.
        return ""


def links(request: HttpRequest) -> Iterator[dict[str, Any]]:
    for name, label, key, permission in _LINKS:
        if not (url := url_if_installed(name)):
            continue
        # Every address begins with the overview's, so that one must match exactly.
        is_current = request.path == url if name == "reconcile:overview" else request.path.startswith(url)
        if not permission or not permissions.why_not_in(request.user, permission, None):
            yield {"url": url, "label": label, "key": key, "current": is_current, "name": name}
