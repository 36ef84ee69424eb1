"""Error pages. They read nothing from the database, which may be what failed."""

from typing import Any

from django.http import HttpRequest, HttpResponse
from django.template.loader import render_to_string
from django.utils.translation import gettext as _

from reconcile.console.web.pages import HEADERS


def error_page(status: int, title: str, message: str) -> HttpResponse:
    content = render_to_string("site/error.html", {"title": title, "message": message})
    return HttpResponse(content, status=status, headers=HEADERS)


def bad_request(request: HttpRequest, exception: Any = None) -> HttpResponse:
    message = _("The request was malformed, too large, or made to a host name that this site does not serve.")
    return error_page(400, _("That did not work"), message)


def forbidden(request: HttpRequest, exception: Any = None) -> HttpResponse:
    return error_page(403, _("Not allowed"), _("Your role does not allow this."))


def stale_form(request: HttpRequest, reason: str = "") -> HttpResponse:
    message = _("Nothing was changed. Go back, reload the page and try again, with cookies on.")
    return error_page(403, _("This form has expired"), message)


def not_found(request: HttpRequest, exception: Any = None) -> HttpResponse:
    return error_page(404, _("Not found"), _("There is nothing here, or it is not yours to see."))


def server_error(request: HttpRequest) -> HttpResponse:
    message = _("The error is in the log. If you were changing something, check it before you try again.")
    return error_page(500, _("Something went wrong"), message)
