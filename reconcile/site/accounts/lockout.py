"""What django-axes asks of the site: who is trying, and what a locked-out person sees."""

from ipaddress import IPv4Address, ip_address, ip_network
from math import ceil
from typing import Any

from axes.models import AccessAttempt
from django.contrib.auth.models import User
from django.http import HttpRequest, HttpResponse
from django.utils import timezone
from django.utils.translation import gettext as _
from django.utils.translation import ngettext

from reconcile.access import sign_ins
from reconcile.console.web import viewer
from reconcile.site.conf import settings
from reconcile.site.errors import error_page


def address_of(request: HttpRequest) -> str | None:
    """Each trusted proxy appends its peer to X-Forwarded-For. Anyone can forge the earlier entries."""
    peer = request.META.get("REMOTE_ADDR", "")
    chain = [*request.headers.get("X-Forwarded-For", "").split(","), peer]
    for text in (*chain[-settings.SITE_PROXIES - 1 :][:1], peer):
        try:
            address = ip_address(text.strip().partition("%")[0])
        except ValueError:
            continue
        if isinstance(address, IPv4Address) or address.ipv4_mapped:
            return str(address)
        return str(ip_network((address, 64), strict=False).network_address)  # One home has a whole /64.
    return None


def name_tried(request: HttpRequest, credentials: dict[str, Any] | None) -> str:
    return key_of((credentials or {}).get("username") or request.POST.get("username", ""))


def is_single_sign_on(request: HttpRequest, credentials: dict[str, Any] | None) -> bool:
    """Such a sign-in has no username, so counting its failures would lock out everyone at that address."""
    return "nonce" in (credentials or {})


def key_of(username: str) -> str:
    return username.replace("\0", "").strip().casefold()


def locked_out(request: HttpRequest, response: Any = None, credentials: Any = None) -> HttpResponse:
    seconds = int(settings.AXES_COOLOFF_TIME.total_seconds())
    sign_ins.locked_out(
        User.objects.filter(username__iexact=name_tried(request, credentials)).first(), seconds
    )
    left = _seconds_left(request, name_tried(request, credentials))
    with viewer.as_seen_by(request):
        message = ngettext(
            "Try again in %(minutes)d minute, or ask an administrator to unlock your account.",
            "Try again in %(minutes)d minutes, or ask an administrator to unlock your account.",
            minutes := ceil(left / 60),
        )
        page = error_page(429, _("Too many failed sign-ins"), message % {"minutes": minutes})
    page["Retry-After"] = str(left)
    return page


def _seconds_left(request: Any, name: str) -> int:
    """Each browser's failures expire together. The lock ends once too few are left."""
    tries, failures = AccessAttempt.objects.filter(username=name, ip_address=request.axes_ip_address), 0
    for attempt in tries.order_by("-attempt_time"):
        failures += attempt.failures_since_start
        if failures >= settings.AXES_FAILURE_LIMIT:
            left = attempt.attempt_time + settings.AXES_COOLOFF_TIME - timezone.now()
            return max(ceil(left.total_seconds()), 1)
    return 1
