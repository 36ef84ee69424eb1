"""Errors as RFC 9457 problems."""

import math
from enum import Enum
from typing import Any

from django.core.exceptions import PermissionDenied, RequestDataTooBig, TooManyFieldsSent
from django.db import InterfaceError, OperationalError
from django.http import HttpRequest, HttpResponse, JsonResponse
from ninja import errors as ninja

from reconcile import errors, logs
from reconcile.remote import reports
from reconcile.throttle import Throttled

MEDIA_TYPE = "application/problem+json"


class Kind(Enum):
    MALFORMED = 400, "The body is not JSON"
    UNAUTHENTICATED = 401, "A valid token is needed"
    FORBIDDEN = 403, "The token may not do this"
    NOT_FOUND = 404, "Not found"
    METHOD_NOT_ALLOWED = 405, "Method not allowed"
    KEY_CONFLICT = 409, "The key is in use with other input"
    SUBJECT_IN_DOUBT = 409, "Earlier work on the subject is in doubt"
    NOT_CLAIMABLE = 409, "There is no such step to claim"
    NOT_YET = 409, "The step cannot be claimed yet"
    REFUSED = 409, "Not allowed as things stand"
    TOO_LARGE = 413, "The request is too large"
    INVALID = 422, "The request is not valid"
    RATE_LIMITED = 429, "Too many requests"
    INTERNAL = 500, "The server failed"
    UNAVAILABLE = 503, "Try again later"

    @property
    def uri(self) -> str:
        return f"urn:reconcile:problem:{self.name.lower().replace('_', '-')}"


class Problem(Exception):
    def __init__(self, kind: Kind, detail: str, retry_after: float | None = None, **members: Any) -> None:
        super().__init__(detail)
        self.kind, self.detail, self.retry_after, self.members = kind, detail, retry_after, members

    def response(self) -> HttpResponse:
        status, title = self.kind.value
        body = {
            "type": self.kind.uri,
            "title": title,
            "status": status,
            "detail": self.detail,
            **self.members,
        }
        headers = {"WWW-Authenticate": "Bearer"} if self.kind is Kind.UNAUTHENTICATED else {}
        if self.retry_after is not None:
            body["retry_after"] = round(self.retry_after, 3)
            headers["Retry-After"] = str(math.ceil(self.retry_after))
        return JsonResponse(body, status=status, content_type=MEDIA_TYPE, headers=headers)


def answer(request: HttpRequest, error: Any) -> HttpResponse:
    return _as_problem(error).response()


def _as_problem(error: Exception) -> Problem:
    match error:
        case Problem():
            return error
        case ninja.AuthenticationError():
            detail = "Send `Authorization: Bearer TOKEN`, with a token that is neither revoked nor expired."
            return Problem(Kind.UNAUTHENTICATED, detail)
        case ninja.ValidationError():
            return _invalid(error.errors)
        case ninja.HttpError():
            why = error.__cause__ if isinstance(error.__cause__, ValueError) else "It is nested too deeply"
            return Problem(Kind.MALFORMED, f"The body cannot be read as JSON. {why}.")
        case RequestDataTooBig():
            return Problem(Kind.TOO_LARGE, "The body is over this site's DATA_UPLOAD_MAX_MEMORY_SIZE.")
        case TooManyFieldsSent():
            return Problem(Kind.INVALID, "The query has too many parameters.")
        case errors.KeyConflict():
            return Problem(Kind.KEY_CONFLICT, str(error))
        case Throttled():
            return Problem(Kind.RATE_LIMITED, str(error), error.retry_after, limit="LIST_RATE")
        case errors.LimitExceeded(limit="MAX_QUEUE_DEPTH"):
            return Problem(Kind.RATE_LIMITED, str(error), retry_after=5, limit=error.limit)
        case errors.LimitExceeded():
            return Problem(Kind.TOO_LARGE, str(error), limit=error.limit)
        case errors.InvalidInput():
            return Problem(Kind.INVALID, str(error))
        case PermissionDenied():
            return Problem(Kind.FORBIDDEN, str(error))
        case errors.Refused():
            return Problem(Kind.REFUSED, str(error))
    logs.failure("api_failed", error)
    if isinstance(error, OperationalError | InterfaceError):
        return Problem(Kind.UNAVAILABLE, "The database is busy or away. Repeat the request.", retry_after=1)
    return Problem(Kind.INTERNAL, "The cause is in the server's log. The request is safe to repeat.")


def _invalid(found: list[dict[str, Any]]) -> Problem:
    faults, listed = [], []
    for fault in found[:20]:
        # django-ninja puts where the value came from, and the name of the view's argument, before the field.
        source = fault["loc"][0]
        path = fault["loc"][2:] if source == "body" else fault["loc"][-1:]
        faults.append({"loc": path, "msg": fault["msg"]})
        field = ".".join(str(part)[:60] for part in path)
        listed.append({"in": source, "field": field, "detail": fault["msg"]})
    return Problem(Kind.INVALID, reports.summary(faults), errors=listed)
