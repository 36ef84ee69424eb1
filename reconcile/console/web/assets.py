"""The stylesheet, script and icon, served from here so that a host needs no static-file set-up."""

import hashlib
from functools import cache
from pathlib import Path

from django.contrib.auth.decorators import login_not_required
from django.db import transaction
from django.http import Http404, HttpRequest, HttpResponse
from django.urls import reverse
from django.views.decorators.http import require_safe

FOLDER = Path(__file__).resolve().parents[2] / "static" / "reconcile"
TYPES = {"console.css": "text/css", "console.js": "text/javascript", "icon.svg": "image/svg+xml"}


@cache
def _read(name: str) -> tuple[bytes, str]:
    content = (FOLDER / name).read_bytes()
    return content, hashlib.sha256(content).hexdigest()[:12]


def url_of(name: str) -> str:
    return f"{reverse('reconcile:asset', args=[name])}?v={_read(name)[1]}"


@transaction.non_atomic_requests
@login_not_required
@require_safe
def asset(request: HttpRequest, name: str) -> HttpResponse:
    if name not in TYPES:
        raise Http404
    content, version = _read(name)
    # During a deploy an old process may be asked for the new version. Browsers must not cache that.
    keep = "public, max-age=31536000, immutable" if request.GET.get("v") == version else "no-cache"
    headers = {"Cache-Control": keep, "X-Content-Type-Options": "nosniff"}
    return HttpResponse(content, f"{TYPES[name]}; charset=utf-8", headers=headers)
