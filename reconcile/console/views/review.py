"""The review in the console."""

import json
import re

from django.http import HttpRequest, HttpResponse
from django.urls import reverse
from django.utils.translation import gettext as _

from reconcile import conf, throttle
from reconcile.access import permissions
from reconcile.console.web.pages import page, render
from reconcile.review import printing, report
from reconcile.review.risks import HIGH, LOW, MEDIUM

_RECORD = re.compile(r"(operation|case) (\d{1,18})", re.ASCII)
_TONES = {HIGH: "bad", MEDIUM: "warn", LOW: "idle"}


@page(methods=("GET",))
def index(request: HttpRequest) -> HttpResponse:
    throttle.check("console-review", request, conf.console().export_rate)  # Ledger checks read whole tables.
    review = report.review(tenants=permissions.tenants_of(request.user))
    if request.GET.get("format") == "json":
        headers = {"Content-Disposition": 'attachment; filename="review.json"'}
        return HttpResponse(json.dumps(review.as_json(), indent=2), "application/json", headers=headers)
    words = {HIGH: _("High"), MEDIUM: _("Medium"), LOW: _("Low")}
    context = {
        "review": review,
        "counts": [(words[severity], count) for severity, count in review.counts.items()],
        "risks": [
            (
                risk,
                words[risk.severity],
                _TONES[risk.severity],
                [(each, _link(each)) for each in risk.evidence],
            )
            for risk in review.risks
        ],
        "operations": [
            (each, [(stage, printing.by_status(stage).get("not_run", [])) for stage in each["stages"]])
            for each in review.operations
        ],
    }
    return render(request, "reconcile/review/index.html", context)


def _link(evidence: str) -> str:
    named = _RECORD.fullmatch(evidence)
    return reverse(f"reconcile:{named[1]}", args=[named[2]]) if named else ""
