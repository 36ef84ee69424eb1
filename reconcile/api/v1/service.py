"""Puts the routes together, and holds every request to the same limits and the same kind of error."""

import json
from typing import Any

from django.http import HttpRequest, HttpResponseBase, JsonResponse
from django.urls import Resolver404, URLResolver
from django.urls.resolvers import RoutePattern
from django.utils.encoding import escape_uri_path
from ninja import NinjaAPI, errors
from ninja.parser import Parser

from reconcile import conf
from reconcile.api import problems
from reconcile.api.problems import Kind, Problem
from reconcile.api.v1 import cases, claims, openapi, operations


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found = dict(pairs)
    if len(found) < len(pairs):
        raise ValueError("An object has the same key twice")
    return found


class _UniqueKeysParser(Parser):
    def parse_body(self, request: HttpRequest) -> Any:
        return json.loads(request.body, object_pairs_hook=_without_repeats)


api = NinjaAPI(
    title="Reconcile",
    version="1",
    description="Start operations, carry out their stages from any language, and work on their cases.",
    urls_namespace="reconcile-api-1",
    openapi_url=None,
    docs_url=None,
    parser=_UniqueKeysParser(),
)
api.add_router("", operations.router)
api.add_router("", claims.router)
api.add_router("", cases.router)
for _kind in (Exception, errors.HttpError, errors.ValidationError, errors.AuthenticationError):
    api.add_exception_handler(_kind, problems.answer)

_routes = URLResolver(RoutePattern(""), [route for route in api.urls[0] if str(route.pattern)])


def serve(request: HttpRequest, route: str) -> HttpResponseBase:
    """`route` is what follows the version in the path."""
    try:
        _refuse_large(request)
        if route in ("", "openapi.json"):
            return _describe(request, route)
        try:
            match = _routes.resolve(route)
        except Resolver404:
            raise Problem(Kind.NOT_FOUND, "There is no such route. openapi.json lists them.") from None
        response = match.func(request, **match.kwargs)
        return _wrong_method(response["Allow"]) if response.status_code == 405 else response
    except Exception as error:
        return problems.answer(request, error)


def _refuse_large(request: HttpRequest) -> None:
    limit, stated = conf.api().max_body_bytes, str(request.META.get("CONTENT_LENGTH") or "0").strip()
    if not stated.isdecimal():
        raise Problem(Kind.MALFORMED, "Content-Length is not a number.")
    if len(stated) > 18 or int(stated) > limit or len(request.body) > limit:
        raise Problem(Kind.TOO_LARGE, f"The body is over {limit:,} bytes.", limit="MAX_BODY_BYTES")
    if not request.body and "chunked" in request.headers.get("Transfer-Encoding", "").lower():
        raise Problem(Kind.MALFORMED, "This server cannot read a chunked body. Send a Content-Length.")


def _describe(request: HttpRequest, route: str) -> HttpResponseBase:
    if request.method not in ("GET", "HEAD"):
        return _wrong_method("GET, HEAD")
    base = escape_uri_path(request.path.removesuffix(route).rstrip("/"))
    return JsonResponse({**openapi.document(api), "servers": [{"url": base}]})


def _wrong_method(allowed: str) -> HttpResponseBase:
    response = Problem(Kind.METHOD_NOT_ALLOWED, f"This route takes {allowed}.").response()
    response["Allow"] = allowed
    return response
