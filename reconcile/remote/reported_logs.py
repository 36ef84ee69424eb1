"""The requests that another service says it made, in the form from which an attempt's log is written."""

from typing import TYPE_CHECKING

import httpx

from reconcile.providers.http import replies
from reconcile.providers.http.exchanges import Asked, Exchange

if TYPE_CHECKING:
    from reconcile.remote.reports import Report, Request


def exchanges(said: "Report") -> list[Exchange]:
    """They are never judged. The service's outcome is what counts."""
    return [_exchange(request) for request in said.requests]


def _exchange(request: "Request") -> Exchange:
    method, status = request.method.upper(), request.status
    try:
        url = httpx.URL(request.url)
    except (httpx.InvalidURL, ValueError):  # An outcome must not be lost over its log.
        url = httpx.URL()
    made = Exchange(method not in replies.READS, left=True, status=status, took_ms=request.took_ms)
    made.asked, made.request_id = Asked(method, url, httpx.Headers(), b""), request.request_id or ""
    if status and not httpx.codes.is_success(status):
        made.failure = replies.meaning_of(status, {})
        made.error_reply = httpx.Response(status, content=(request.body or "").encode(errors="replace"))
    return made
