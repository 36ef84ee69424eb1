"""The links down the side of every page."""

from dataclasses import dataclass

from django.http import HttpRequest
from django.urls import NoReverseMatch, reverse
from django.utils.translation import gettext_lazy as _

# A route's name, its label, the key that follows "g", and the permission that it needs beyond a role.
_LINKS = [
    ("reconcile:overview", _("Overview"), "h", ""),
    ("demo:tour", _("Demo"), "d", ""),
    ("reconcile:queue", _("Queue"), "q", ""),
    ("reconcile:incidents", _("Incidents"), "i", ""),
    ("reconcile:approvals", _("Approvals"), "a", ""),
    ("reconcile:operations", _("Operations"), "o", ""),
    ("reconcile:providers", _("Providers"), "p", ""),
    ("reconcile:teams", _("Teams"), "t", ""),
    ("reconcile:statements", _("Statements"), "s", ""),
    ("reconcile:review", _("Review"), "r", ""),
    ("reconcile:audit", _("Audit log"), "l", ""),
    ("site:users", _("Users"), "u", "reconcile.administer"),  # The standalone site's.
]


@dataclass
class Link:
    url: str
    label: str
    key: str
    current: bool = False


def links(request: HttpRequest) -> list[Link]:
    found = []
    for name, label, key, permission in _LINKS:
        try:
            url = reverse(name)
        except NoReverseMatch:
            continue
        if not permission or request.user.has_perm(permission):
            found.append(Link(url, str(label), key))
    home, *others = found
    home.current = request.path == home.url
    for link in others:
        link.current = request.path.startswith(link.url)
    return found
