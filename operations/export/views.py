import logging
from typing import Any

from django.core.paginator import Paginator
from django.http import FileResponse, Http404, HttpResponse, HttpResponseBase
from django.shortcuts import redirect, render
from django.utils.translation import gettext as _
from django.views.decorators.http import require_http_methods, require_safe

from operations.conf import option
from operations.export import links, progress
from operations.export.forms import ExportForm
from operations.export.models import Export
from operations.export.requests import request_export
from operations.export.stages import export as operation
from operations.pages import merchant_page
from reconcile import ReconcileError, throttle

logger = logging.getLogger(__name__)


@merchant_page
@require_http_methods(["GET", "HEAD", "POST"])
def exports(request: Any) -> HttpResponse:
    form = ExportForm(request.user, request.POST if request.method == "POST" else None)
    if form.is_valid():
        throttle.check("operations.export", request, option("EXPORT_RATE"))
        merchant, key = form.cleaned_data["merchant"], form.cleaned_data["key"]
        base_url = request.build_absolute_uri("/")
        try:
            request_export(merchant, request.user, form.filters, key=key, base_url=base_url)
        except ReconcileError as error:
            form.refuse(error)
        else:
            return redirect("operations:exports")
    own = Export.objects.filter(user=request.user, merchant__members=request.user).select_related("merchant")
    page = Paginator(own, 20).get_page(request.GET.get("page"))
    rows = progress.of(list(page))
    context = {"form": form, "page": page, "rows": rows, "live": any(row.processing for row in rows)}
    return render(request, "operations/export/list.html", context, status=400 if form.errors else 200)


@merchant_page
@require_safe
def download(request: Any, link: str) -> HttpResponseBase:
    export = links.find(link, request.user.pk)
    if export is None:
        raise Http404
    if export.link_expires_at and not export.link_is_live:
        return _not_now(request, 410, _("This link has expired. Ask for a new export."))
    if not export.downloadable:
        message = _("Your export is still processing. This link will work once it is ready.")
        return _not_now(request, 409, message)
    throttle.check("operations.download", request, option("DOWNLOAD_RATE"))
    try:
        copy = links.checked_copy(export)
    except Exception as error:
        logger.error("Export %s was not served: %s.", export.pk, type(error).__name__)
        if isinstance(error, links.WrongBytes):  # So that a case opens.
            operation.look_up(export.key, export.merchant.slug, stages=["file"])
        return _not_now(request, 503, _("Your file cannot be served right now. Please try again later."))
    filename = f"orders-{export.key}.csv"
    return FileResponse(copy, as_attachment=True, filename=filename, content_type="text/csv; charset=utf-8")


def _not_now(request: Any, status: int, message: str) -> HttpResponse:
    return render(request, "operations/export/not_now.html", {"message": message}, status=status)
