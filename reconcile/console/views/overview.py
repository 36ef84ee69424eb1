from django.http import HttpRequest, HttpResponse

from reconcile.console.pages import page, render


@page(methods=("GET",))
def overview(request: HttpRequest) -> HttpResponse:
    return render(request, "reconcile/base.html")
