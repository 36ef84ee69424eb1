"""Error pages. Those for 400 and 500 read nothing from the database, which may be what failed."""

from typing import Any

from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.template.loader import render_to_string
from django.urls import reverse
from django.utils import translation
from django.utils.translation import gettext_lazy as _

from reconcile.console.web import viewer
from reconcile.console.web.pages import HEADERS, way_back


def error_page(status: int, title: Any, message: Any) -> HttpResponse:
    content = render_to_string("site/error.html", {"title": title, "message": message})
    return HttpResponse(content, status=status, headers=HEADERS)


def _answer(request: HttpRequest, status: int, title: Any, message: Any) -> HttpResponse:
    knows_user = status in (403, 404) and hasattr(request, "user")
    with translation.override(viewer.language_of(request) if knows_user else viewer.language_asked(request)):
        return error_page(status, title, message)


def bad_request(request: HttpRequest, exception: Any = None) -> HttpResponse:
    message = _("The request was malformed, too large, or made to a host name that this site does not serve.")
    return _answer(request, 400, _("That did not work"), message)


def forbidden(request: HttpRequest, exception: Any = None) -> HttpResponse:
    return _answer(request, 403, _("Not allowed"), _("Your role does not allow this."))


def stale_form(request: HttpRequest, reason: str = "") -> HttpResponse:
    is_same_person = (
        request.user.is_authenticated and request.POST.get("username") == request.user.get_username()
    )
    if request.path == reverse("site:sign-in") and is_same_person:  # They signed in on another tab.
        return HttpResponseRedirect(way_back(request))
    message = _("Nothing was changed. Go back, reload the page and try again, with cookies on.")
    return _answer(request, 403, _("This form was not accepted"), message)


def not_found(request: HttpRequest, exception: Any = None) -> HttpResponse:
    return _answer(request, 404, _("Not found"), _("There is nothing here, or it is not yours to see."))


def server_error(request: HttpRequest) -> HttpResponse:
    message = _("The error is in the log. If you were changing something, check it before you try again.")
    return _answer(request, 500, _("Something went wrong"), message)
