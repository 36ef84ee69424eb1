"""The review in the console."""

import json
import re
from typing import Any

from django.http import HttpRequest, HttpResponse
from django.utils.translation import gettext_lazy as _

from reconcile import conf, throttle
from reconcile.access import permissions
from reconcile.console.web.links import url
from reconcile.console.web.pages import page, render
from reconcile.review import printing, report
from reconcile.review.risks import HIGH, LOW, MEDIUM

_RECORD = re.compile(r"(operation|case) (\d{1,18})", re.ASCII)
_SEVERITIES = {HIGH: (_("High"), "bad"), MEDIUM: (_("Medium"), "warn"), LOW: (_("Low"), "idle")}


@page(methods=("GET",))
def index(request: HttpRequest) -> HttpResponse:
    throttle.check("console-review", request, conf.console().export_rate)  # Ledger checks read whole tables.
    review = report.review(tenants=permissions.tenants_of(request.user))
    if request.GET.get("format") == "json":
        headers = {"Content-Disposition": 'attachment; filename="review.json"'}
        return HttpResponse(json.dumps(review.as_json(), indent=2), "application/json", headers=headers)
    context = {
        "review": review,
        "counts": [(_SEVERITIES[severity][0], count) for severity, count in review.counts.items()],
        "risks": [(risk, *_SEVERITIES[risk.severity], map(_linked, risk.evidence)) for risk in review.risks],
        "operations": [(entry, map(_with_drills, printing.traced(entry))) for entry in review.operations],
    }
    return render(request, "reconcile/review/index.html", context)


def _with_drills(stage: dict[str, Any]) -> tuple[dict[str, Any], list[str]]:
    return stage, printing.by_status(stage).get("not_run", [])


def _linked(evidence: str) -> tuple[str, str]:
    named = _RECORD.fullmatch(evidence)
    return evidence, url(named[1], named[2]) if named else ""
