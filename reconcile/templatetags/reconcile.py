"""`{% load reconcile %}`: the pieces that the console's pages share."""

import time
import zlib
from datetime import datetime
from typing import Any

from django import template
from django.forms.utils import flatatt
from django.utils import timezone
from django.utils.html import format_html
from django.utils.translation import get_language

from reconcile import conf
from reconcile.access import permissions
from reconcile.cases import wording as case_words
from reconcile.console.web import assets, navigation, viewer
from reconcile.console.web.pages import FLASHES
from reconcile.console.wording import stored, terms, times
from reconcile.console.wording.masking import printable
from reconcile.db import clock
from reconcile.money import format_money

register = template.Library()
register.filter("translated", stored.translated)


@register.simple_tag
def asset(name: str) -> str:
    return assets.url_of(name.strip())  # A plain string: a path takes no other kind.


@register.simple_tag(takes_context=True)
def frame(context: template.Context) -> dict[str, Any]:
    """What `base.html` shows around a page."""
    request = getattr(context, "request", None) or context["request"]
    has_role = permissions.can(request.user, "view")
    # A refresh in the background must leave a message for the page that it was meant for.
    waiting = "X-Refresh" not in request.headers and FLASHES in request.session
    return {
        "user": request.user,
        "links": navigation.links(request) if has_role else [],
        "flashes": request.session.pop(FLASHES) if waiting else [],
        "preference": viewer.preference_of(request),
        "zone": timezone.get_current_timezone_name(),
        "environment": "" if conf.options().production else conf.options().environment,
        "refresh": conf.console().refresh_every,
    }


@register.simple_tag
def badge(label: Any, shape: str = "idle") -> str:
    """A word with a shape: good, warn, bad, gap, busy, idle or off."""
    return format_html('<span class="badge is-{}">{}</span>', shape, label)


@register.filter
def state(name: str) -> str:
    return badge(*terms.STATES.get(name, (name, "idle")))


@register.filter
def when(moment: datetime | None) -> str:
    if not moment:
        return "–"
    return format_html('<time datetime="{}">{}</time>', times.local(moment).isoformat(), times.exact(moment))


@register.filter(name="clock")
def day_and_time(moment: datetime) -> str:
    """For a column of times, where the zone would be repeated on every line."""
    local = times.local(moment)
    return format_html(
        '<time datetime="{}" title="{}">{}</time>',
        local.isoformat(),
        times.exact(moment),
        f"{local:%Y-%m-%d %H:%M:%S}",
    )


@register.filter
def pairs(mapping: dict[str, Any]) -> list[tuple[str, str]]:
    """In a template, `.items` would find a key of that name first."""
    return [(name, printable(value)) for name, value in mapping.items()]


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


@register.filter
def standing(code: str) -> str:
    """The state of a proposal, of one of its rows or of an alert."""
    return badge(case_words.label(code), terms.SHAPES.get(code, "idle"))


@register.filter
def risk(code: str) -> str:
    return badge(*terms.RISKS.get(code, (code, "idle")))


for _name in ("reason", "next_action", "why", "incident_title", "audit_action", "label", "receipt"):
    register.filter(_name, getattr(case_words, _name))


@register.simple_tag(takes_context=True)
def button(context: template.Context, label: Any, why: str = "", *, href: str = "", **attributes: Any) -> str:
    """A button, or with `href` a link that looks like one. With `why` it is disabled and says so beside it.

    Buttons of one `group` that are disabled for one reason give it once. `key` is a keyboard shortcut.
    """
    group, key = attributes.pop("group", None), attributes.pop("key", "")
    style = attributes.pop("class", "")
    if not why:
        attributes |= {"data-key": key, "aria-keyshortcuts": key} if key else {}
        if href:
            return format_html(
                '<a class="button {}" href="{}"{}>{}</a>', style, href, flatatt(attributes), label
            )
        return format_html('<button class="{}"{}>{}</button>', style, flatatt(attributes), label)
    whole_page: Any = context.render_context.dicts[0]
    said = whole_page.setdefault("reconcile_said", [])
    mark = f"why-{zlib.crc32(f'{group or len(said)} {why}'.encode()):x}"
    reason = "" if mark in said else format_html('<span class="why" id="{}">{}</span>', mark, why)
    said.append(mark)
    return format_html(
        '<button disabled aria-describedby="{}" title="{}">{}</button>{}', mark, why, label, reason
    )
