from collections.abc import Callable

from django.http import HttpRequest, HttpResponse

from reconcile.console.web import viewer

Handler = Callable[[HttpRequest], HttpResponse]


def as_the_viewer_sees(handle: Handler) -> Handler:
    """Gives the merchants' pages the viewer's zone and language. The console does so for itself."""

    def middleware(request: HttpRequest) -> HttpResponse:
        if not request.path_info.startswith("/shop/"):
            return handle(request)
        with viewer.as_seen_by(request):
            return handle(request)

    return middleware
