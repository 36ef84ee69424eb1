import logging
from datetime import timedelta
from typing import Any

from django.contrib.auth.decorators import login_not_required
from django.contrib.auth.views import redirect_to_login
from django.core.paginator import Paginator
from django.db import transaction
from django.http import FileResponse, Http404, HttpResponse, HttpResponseBase
from django.shortcuts import redirect, render
from django.utils import timezone
from django.utils.translation import gettext as _
from django.views.decorators.http import require_http_methods, require_safe

from operations.conf import option
from operations.export import links, progress
from operations.export.forms import ExportForm
from operations.export.models import Export
from operations.export.requests import request_export
from operations.export.stages import export as operation
from operations.merchants import Merchant
from operations.pages import confirms_repeat, merchant_page
from reconcile import ReconcileError, throttle

logger = logging.getLogger(__name__)


def _warning(user: Any, merchant: Merchant, filters: dict[str, str], key: str) -> str:
    own = Export.objects.filter(merchant=merchant, user=user).select_related("merchant")
    if own.filter(key=key).exists():
        return ""
    recent = own.filter(requested_at__gt=timezone.now() - timedelta(minutes=10))
    for row in progress.of([each for each in recent if each.filters == filters]):
        if not row.has_ended:
            return _("You asked for the same export in the last ten minutes, as %s.") % row.export.key
    return ""


@merchant_page
@require_http_methods(["GET", "HEAD", "POST"])
def exports(request: Any) -> HttpResponse:
    form = ExportForm(request.user, request.POST if request.method == "POST" else None)
    if form.is_valid():
        throttle.check("operations.export", request, option("EXPORT_RATE"))
        merchant, key = form.cleaned_data["merchant"], form.cleaned_data["key"]
        base_url = request.build_absolute_uri("/")
        try:
            if confirms_repeat(form, _warning(request.user, merchant, form.filters, key)):
                request_export(merchant, request.user, form.filters, key=key, base_url=base_url)
                return redirect("operations:exports")
        except ReconcileError as error:
            form.refuse(error)
    own = Export.objects.filter(user=request.user, merchant__members=request.user).select_related("merchant")
    page = Paginator(own, 20).get_page(request.GET.get("page"))
    rows = progress.of(list(page))
    context = {"form": form, "page": page, "rows": rows, "live": any(row.processing for row in rows)}
    return render(request, "operations/export/list.html", context, status=400 if form.errors else 200)


@transaction.non_atomic_requests
@login_not_required
def download(request: Any, link: str) -> HttpResponseBase:
    """Signing in must lead to a page: after a file, the browser would go on showing the sign-in form."""
    if not request.user.is_authenticated:
        return redirect_to_login(f"{request.path}?offer")
    return _download(request, link)


@merchant_page
@require_safe
def _download(request: Any, link: str) -> HttpResponseBase:
    export = links.find(link, request.user.pk)
    if export is None:
        raise Http404
    if not export.downloadable:
        [row] = progress.of([export])
        if row.state == "expired":
            return _page(request, 410, _("This link has expired. Ask for a new export."), export)
        if row.has_ended:
            return _page(request, 410, _("It has ended, and there is no file to download."), export)
        return _page(
            request, 409, _("Your export is still processing. This link will work once it is ready.")
        )
    if "offer" in request.GET:
        return _page(request, 200, _("%s is ready.") % export.key, export)
    throttle.check("operations.download", request, option("DOWNLOAD_RATE"))
    try:
        copy = links.checked_copy(export)
    except Exception as error:
        logger.error("Export %s was not served: %s.", export.pk, type(error).__name__)
        if isinstance(error, links.WrongBytes):  # So that a case opens.
            operation.look_up(export.key, export.merchant.slug, stages=["file"])
        return _page(request, 503, _("Your file cannot be served right now. Please try again later."))
    filename = f"orders-{export.key}.csv"
    return FileResponse(copy, as_attachment=True, filename=filename, content_type="text/csv; charset=utf-8")


def _page(request: Any, status: int, message: str, export: Export | None = None) -> HttpResponse:
    """With an `export` it offers the file, or else to export again."""
    return render(
        request, "operations/export/link.html", {"message": message, "export": export}, status=status
    )
