"""Limits on how often one caller may use a costly endpoint. The count is shared by all processes."""

import hashlib
import math
from collections.abc import Callable
from functools import wraps
from typing import Any

from django.http import HttpRequest, HttpResponse
from django.utils.translation import gettext

from reconcile.core.quantities import Rate
from reconcile.db import clock, queries
from reconcile.errors import LimitExceeded

__all__ = ["Throttled", "caller_of", "check", "throttled"]

# One statement, so that requests at the same moment cannot share a place.
_TAKE = """
INSERT INTO reconcile_allowance (caller, used, ends) VALUES (%(caller)s, 1, %(ends)s)
ON CONFLICT (caller) DO UPDATE SET
    used = CASE WHEN reconcile_allowance.ends <= %(now)s THEN 1 ELSE reconcile_allowance.used + 1 END,
    ends = CASE WHEN reconcile_allowance.ends <= %(now)s THEN %(ends)s ELSE reconcile_allowance.ends END
RETURNING used, ends
"""


class Throttled(LimitExceeded):
    """The caller may try again in `retry_after` whole seconds."""

    def __init__(self, scope: str, rate: str, retry_after: int) -> None:
        message = gettext("Too many requests: the limit is %(rate)s. Try again in %(seconds)d s.")
        super().__init__(message % {"rate": rate, "seconds": retry_after}, scope)
        self.retry_after = retry_after

    def response(self) -> HttpResponse:
        headers = {"Retry-After": str(self.retry_after)}
        return HttpResponse(str(self), "text/plain; charset=utf-8", status=429, headers=headers)


def caller_of(request: HttpRequest) -> str:
    """The signed-in user, or else the peer's address. Forwarding headers are anyone's to write."""
    user = getattr(request, "user", None)
    if user is not None and user.is_authenticated:
        return f"user:{user.pk}"
    return f"address:{request.META.get('REMOTE_ADDR', '')}"


def check(scope: str, caller: HttpRequest | str, rate: str) -> None:
    """Count one request, and raise `Throttled` if it is over a rate such as "30/m".

    A window opens with the caller's first request. Refused requests do not lengthen it.
    """
    limit = Rate.parse(rate, f"The rate of {scope!r}")
    who = caller if isinstance(caller, str) else caller_of(caller)
    digest = hashlib.sha256(f"{scope}\0{who}".encode(errors="replace")).hexdigest()
    now = clock.time_now()
    [(used, ends)] = queries.rows(_TAKE, {"caller": digest, "now": now, "ends": now + limit.period})
    if used > limit.count:
        raise Throttled(scope, rate, max(1, math.ceil(ends - now)))


def throttled(scope: str, rate: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Decorate a view, inside its sign-in check, so that it answers 429 with Retry-After."""
    Rate.parse(rate, f"The rate of {scope!r}")

    def decorate(view: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(view)
        def limited(request: HttpRequest, *args: Any, **kwargs: Any) -> Any:
            try:
                check(scope, request, rate)
            except Throttled as refusal:
                return refusal.response()
            return view(request, *args, **kwargs)

        return limited

    return decorate
