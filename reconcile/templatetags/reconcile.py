"""`{% load reconcile %}`: the pieces that the console's pages share."""

import time
from datetime import datetime
from typing import Any

from django import template
from django.utils import timezone
from django.utils.html import format_html
from django.utils.translation import get_language

from reconcile import conf
from reconcile.console import assets, navigation, times, viewer, words
from reconcile.console.options import options
from reconcile.console.pages import FLASHES
from reconcile.engine import clock
from reconcile.money import format_money

register = template.Library()


@register.simple_tag
def asset(name: str) -> str:
    return assets.url_of(name.strip())  # A plain string: a path takes no other kind.


@register.simple_tag(takes_context=True)
def frame(context: template.Context) -> dict[str, Any]:
    """What `base.html` shows around a page."""
    request = getattr(context, "request", None) or context["request"]
    has_role = request.user.is_authenticated and request.user.has_module_perms("reconcile")
    # A refresh in the background must leave a message for the page that it was meant for.
    waiting = "X-Refresh" not in request.headers and FLASHES in request.session
    return {
        "user": request.user,
        "links": navigation.links(request) if has_role else [],
        "flashes": request.session.pop(FLASHES) if waiting else [],
        "preference": viewer.preference_of(request),
        "zone": timezone.get_current_timezone_name(),
        "environment": "" if conf.options().production else conf.options().environment,
        "refresh": options().refresh_every,
    }


@register.simple_tag
def badge(label: Any, shape: str = "idle") -> str:
    """A word with a shape: good, warn, bad, gap, busy, idle or off."""
    return format_html('<span class="badge is-{}">{}</span>', shape, label)


@register.filter
def state(name: str) -> str:
    return badge(*words.STATES.get(name, (name, "idle")))


@register.filter
def when(moment: datetime | None) -> str:
    if not moment:
        return "–"
    return format_html('<time datetime="{}">{}</time>', times.local(moment).isoformat(), times.exact(moment))


@register.filter
def ago(moment: datetime | None) -> str:
    """ "5 min ago" or "in 2 h", with the exact time under the pointer."""
    if not moment:
        return "–"
    # Words this coarse are not worth asking the database for its clock.
    text = times.relative(moment, (clock.override or time).time())
    stamp = times.local(moment).isoformat()
    return format_html('<time datetime="{}" title="{}">{}</time>', stamp, times.exact(moment), text)


@register.filter
def money(amount: int | None, currency: str) -> str:
    if amount is None or not currency:
        return "–"
    return format_money(int(amount), currency, get_language() or "en")


@register.filter
def number(value: Any) -> str:
    return f"{value:,}" if isinstance(value, int) else str(value)
