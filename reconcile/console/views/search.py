"""The page of search results, and the same results for the command palette."""

from typing import Any

from django.http import HttpRequest, HttpResponse, HttpResponseRedirect, JsonResponse
from django.utils.translation import gettext as _

from reconcile import conf, throttle
from reconcile.console.lists import search
from reconcile.console.lists.filters import SearchFilters
from reconcile.console.lists.tables.work import ResultTable
from reconcile.console.views.operations import listed
from reconcile.console.web.links import url
from reconcile.console.web.pages import done, page, render
from reconcile.console.wording.terms import STATES
from reconcile.search import finding
from reconcile.search.values import Field

SUGGESTIONS = 6


def _records(request: HttpRequest, found: finding.Found) -> list[Any]:
    """Best first, each with its `match` and the words for `why`."""
    by_id = listed(request).in_bulk(found.matches)
    for pk, record in by_id.items():
        record.match, record.why = found.matches[pk], search.why(found.matches[pk])
    return [by_id[pk] for pk in found.matches if pk in by_id]


@page(methods=("GET",))
def results(request: HttpRequest) -> HttpResponse:
    throttle.check("console-search", request, conf.console().search_rate)
    text, filters = request.GET.get("q", "").strip(), SearchFilters(request, listed(request))
    most, is_too_long = search.MANY if "many" in request.GET else search.FEW, len(text) > finding.LONGEST
    found = finding.Found()
    if filters.is_valid() and not is_too_long:
        found = search.find(request.user, text, filters.given.get("tenant", ""), most)
    if not ("list" in request.GET and found.matches) and (address := search.only_page(found, text)):
        match = next(iter(found.matches.values()), None)
        if match is None or match.field in (Field.KEY, Field.PAGE):
            return HttpResponseRedirect(address)
        return done(request, _("Found by search: %s.") % search.why(match), address, "idle")
    context = {
        "searched": "" if found.is_hidden or is_too_long else text,
        "found": found,
        "filters": filters,
        "table": ResultTable(_records(request, found)),
        "can_show_more": most < search.MANY and not found.is_hidden,
        "too_long": finding.LONGEST if is_too_long else 0,
    }
    return render(request, "reconcile/search.html", context, 200 if filters.is_valid() else 400)


@page(methods=("GET",))
def suggestions(request: HttpRequest) -> HttpResponse:
    throttle.check("console-suggestions", request, conf.console().search_rate)
    found = search.find(request.user, request.GET.get("q", ""), most=SUGGESTIONS)
    items = [
        {
            "label": f"{record.name} {record.key or f'#{record.id}'}",
            "hint": " · ".join(filter(None, [record.why, record.tenant, str(STATES[record.status][0])])),
            "url": url("operation", record.id),
        }
        for record in _records(request, found)
    ]
    return JsonResponse({"items": items})
