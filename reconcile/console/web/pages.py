"""What every console view shares. It asks nothing of the host but Django's sessions and authentication."""

from collections.abc import Callable, Mapping
from functools import wraps
from typing import Any
from urllib.parse import urlsplit

from django.conf import settings
from django.contrib.auth.decorators import login_not_required
from django.contrib.auth.views import redirect_to_login
from django.core.exceptions import BadRequest, PermissionDenied
from django.db import transaction
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseRedirect
from django.shortcuts import resolve_url
from django.template.loader import render_to_string
from django.urls import NoReverseMatch, Resolver404, get_script_prefix, resolve, reverse
from django.utils.http import url_has_allowed_host_and_scheme
from django.utils.translation import get_language
from django.utils.translation import gettext as _
from django.views.decorators.csrf import csrf_protect

from reconcile.access import permissions
from reconcile.console.web import viewer
from reconcile.errors import ReconcileError
from reconcile.throttle import Throttled

View = Callable[..., Any]

HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "form-action 'self'; frame-ancestors 'none'; base-uri 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cache-Control": "private, no-store",
}
FLASHES = "reconcile_flashes"


def page(
    permission: str = "", *, methods: tuple[str, ...] = ("GET", "POST"), public: bool = False
) -> Callable[[View], View]:
    """Sign-in, permission, CSRF, security headers, and the viewer's zone and language.

    Any role may open the page unless `permission` names one of Django's. A `public` page is anyone's.
    A `ReconcileError` from a POST goes back to the page that it came from, as a message.
    """

    def decorate(view: View) -> View:
        protected = csrf_protect(view)

        @transaction.non_atomic_requests
        @login_not_required  # _refusal() checks instead, because the host may have no sign-in page.
        @wraps(view)
        def guarded(request: HttpRequest, *args: Any, **kwargs: Any) -> Any:
            with viewer.as_seen_by(request):
                response = None if public else _refusal(request, permission)
                if response is None and request.method.replace("HEAD", "GET") not in methods:  # type: ignore[union-attr]
                    response = problem(request, 405, _("This address does not take that kind of request."))
                    response["Allow"] = ", ".join(methods)
                if response is None:
                    response = _response_or_problem(protected, request, *args, **kwargs)
                for name, value in {**HEADERS, "Content-Language": get_language() or "en"}.items():
                    response.headers.setdefault(name, value)
                return response

        return guarded

    return decorate


def _refusal(request: HttpRequest, permission: str) -> HttpResponse | None:
    user = request.user
    if not user.is_authenticated:
        wanted = request.get_full_path() if request.method == "GET" else way_back(request)
        return redirect_to_login(wanted, ("sso" in request.GET and _single_sign_on_url()) or _sign_in_url())
    if not permissions.can(user, "view"):
        return problem(request, 403, _("Your account has no role here. Ask an administrator for one."))
    if permission and (why := permissions.why_not(user, permission)):
        return problem(request, 403, str(why))
    return None


def _response_or_problem(view: View, request: HttpRequest, *args: Any, **kwargs: Any) -> Any:
    try:
        if "%00" in request.META.get("QUERY_STRING", "") or "\0" in request.path:
            raise BadRequest(_("The address holds a character that cannot be searched for."))
        response = view(request, *args, **kwargs)
        # A lazy response is rendered here, while the viewer's zone and language are in force.
        return response.render() if hasattr(response, "render") else response
    except Http404:
        return problem(request, 404, _("There is nothing here, or it is not yours to see."))
    except PermissionDenied as error:
        return problem(request, 403, str(error) or _("Your role does not allow this."))
    except BadRequest as error:
        return problem(request, 400, str(error))
    except Throttled as error:
        response = problem(request, 429, str(error))
        response["Retry-After"] = str(error.retry_after)
        return response
    except ReconcileError as error:
        if request.method != "POST":
            return problem(request, 400, str(error))
        return done(request, str(error), tone="bad")


def _single_sign_on_url() -> str:
    """A mail to someone who has no password asks for it, which saves them a page."""
    try:
        return reverse("site:oidc")
    except NoReverseMatch:
        return ""


def _sign_in_url() -> str:
    """The host's sign-in page if LOGIN_URL leads to one, and otherwise ours."""
    try:
        url = resolve_url(settings.LOGIN_URL)
        if not urlsplit(url).netloc:
            resolve("/" + urlsplit(url).path.removeprefix(get_script_prefix()).lstrip("/"))
    except (NoReverseMatch, Resolver404):
        return reverse("reconcile:sign-in")
    return url


def host_signs_in() -> bool:
    return _sign_in_url() != reverse("reconcile:sign-in")


def render(
    request: HttpRequest, template: str, context: Mapping[str, Any] | None = None, status: int = 200
) -> HttpResponse:
    """Django's `render`, with `request` in the context whatever the host's context processors."""
    content = render_to_string(template, {"request": request, **(context or {})}, request)
    return HttpResponse(content, status=status)


def problem(request: HttpRequest, status: int, message: str) -> HttpResponse:
    titles = {403: _("Not allowed"), 404: _("Not found"), 429: _("Too many requests")}
    context = {"title": titles.get(status, _("That did not work")), "message": message}
    return render(request, "reconcile/problem.html", context, status)


def done(request: HttpRequest, message: str, to: str = "", tone: str = "good") -> HttpResponse:
    """End a POST: go `to` a page or else back, and show the message there, as "good", "warn" or "bad"."""
    request.session[FLASHES] = [*request.session.get(FLASHES, [])[-4:], [tone, str(message)]]
    return HttpResponseRedirect(to or way_back(request))


def way_back(request: HttpRequest) -> str:
    for url in (request.POST.get("next"), request.GET.get("next"), request.headers.get("Referer")):
        if url and url.isprintable() and url_has_allowed_host_and_scheme(url, request.get_host()):
            parts = urlsplit(url)
            if parts.path.startswith("/") and not parts.path.startswith("//"):
                return parts._replace(scheme="", netloc="").geturl()
    return reverse("reconcile:overview")
