"""What a pasted link holds, and which operations a link to the console is about."""

import re
from contextlib import suppress
from typing import Any, NamedTuple
from urllib.parse import SplitResult, parse_qsl, unquote, urlsplit

from django.conf import settings
from django.db.models import Q, QuerySet
from django.urls import Resolver404, get_script_prefix, resolve

from reconcile import conf
from reconcile.models import Stage
from reconcile.models.cases import Case
from reconcile.models.proposals import Item, Proposal

LARGEST_ID = 2**63 - 1
SHORTEST_TOKEN = 16
_LINK = re.compile(r"https?://|/[^/]", re.IGNORECASE)
_HOST_FIRST = re.compile(r"[\w-]+((\.[\w-]+)+(:\d+)?|:\d+)/")


class Page(NamedTuple):
    route: str
    id: int
    is_of_this_site: bool  # Another site, such as staging, gives the same ids to other work.


def parsed(text: str) -> SplitResult | None:
    if " " not in text and (_LINK.match(text) or _HOST_FIRST.match(text)):
        with suppress(ValueError):
            return urlsplit(text if _LINK.match(text) else f"//{text}")
    return None


def unwrapped(text: str, depth: int = 3) -> list[SplitResult]:
    """The link, and those inside it. A mail scanner wraps links, and so does a sign-in page."""
    if not depth or not (link := parsed(text)):
        return []
    return [link, *(inner for _, value in parse_qsl(link.query) for inner in unwrapped(value, depth - 1))]


def stored_forms(link: SplitResult) -> list[str]:
    """The whole link, and the token that ends it, which still finds it under another host's name."""
    token = link.path.rstrip("/").rpartition("/")[2]
    return [_spelt(link), *([token] if len(token) >= SHORTEST_TOKEN and not token.isdigit() else [])]


def pasted_forms(link: SplitResult) -> list[str]:
    """It may have gained a host or a tracker's parameters since it was stored."""
    hosts, queries = (link.netloc, ""), (link.query, "")
    forms = [_spelt(link._replace(netloc=host, query=query)) for host in hosts for query in queries]
    return [*forms, *stored_forms(link)]


def _spelt(link: SplitResult) -> str:
    return unquote(f"{link.netloc}{link.path.rstrip('/')}?{link.query}".removesuffix("?"))


def parts(link: SplitResult) -> list[str]:
    """Those that may be ids, as in a link to a provider's dashboard. The likeliest come first."""
    segments = reversed(unquote(link.path).split("/"))
    return [*segments, *(value for _, value in parse_qsl(link.query)), *link.fragment.split("/")]


def page_of(link: SplitResult) -> Page | None:
    path = "/" + link.path.removeprefix(get_script_prefix()).strip("/")
    for spelling in (f"{path}/", path):
        with suppress(Resolver404):
            found = resolve(spelling)
            number = str(found.kwargs.get("pk") or found.kwargs.get("id"))
            if "reconcile" in found.app_names and number.isdecimal() and 0 < int(number) <= LARGEST_ID:
                return Page(found.url_name or "", int(number), _is_ours(link.hostname))
    return None


def _is_ours(host: str | None) -> bool:
    if not host or host == urlsplit(conf.options().base_url).hostname:
        return True
    return host in (settings.ALLOWED_HOSTS or ["localhost", "127.0.0.1"])  # A pattern may cover staging too.


def operations_on(page: Page) -> Q | None:
    if page.route in ("operation", "amend", "abandon"):
        return Q(id=page.id)
    sources: dict[str, list[QuerySet[Any]]] = {
        "record": [Stage.objects.filter(id=page.id)],
        "case": [Case.objects.filter(id=page.id)],
        "incident": [Case.objects.filter(incident_id=page.id)],
        "proposal": [Item.objects.filter(proposal_id=page.id), Proposal.objects.filter(id=page.id)],
    }
    if page.route not in sources:
        return None
    first, *rest = (rows.order_by().values("operation_id") for rows in sources[page.route])
    return Q(id__in=first.union(*rest) if rest else first)
