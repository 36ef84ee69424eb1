"""`{% load reconcile %}`: the pieces that the console's pages share."""

import zlib
from typing import Any

from django import template
from django.forms.utils import flatatt
from django.template.loader import render_to_string
from django.utils import timezone
from django.utils.html import format_html

from reconcile import conf
from reconcile.access import permissions
from reconcile.cases import wording
from reconcile.console.web import assets, counts, navigation, viewer
from reconcile.console.web.pages import FLASHES
from reconcile.console.wording import markup, stored
from reconcile.engine.capacity import pauses
from reconcile.notifications.wording import channel_label

register = template.Library()
register.simple_tag(markup.badge)
register.filter("channel", channel_label)
register.filter("translated", stored.translated)
register.filter("clock", markup.day_and_time)
for _name in ("state", "standing", "item_standing", "risk", "when", "ago", "money", "number", "unable"):
    register.filter(_name, getattr(markup, _name))
for _name in (
    "reason",
    "next_action",
    "why",
    "incident_title",
    "audit_action",
    "label",
    "receipt",
    "item_status",
):
    register.filter(_name, getattr(wording, _name))


@register.filter
def differs(comparison: list[Any]) -> bool:
    return any(row.differs for row in comparison)


@register.simple_tag
def asset(name: str) -> str:
    return assets.url_of(name.strip())  # strip() turns a SafeString into the plain str that pathlib needs.


@register.simple_tag(takes_context=True)
def frame(context: template.Context) -> dict[str, Any]:
    """What `base.html` shows around a page."""
    request = getattr(context, "request", None) or context["request"]
    has_role = permissions.can(request.user, "view")
    # A refresh in the background must not use up a message that is meant for the next page.
    shows_flashes = "X-Refresh" not in request.headers and FLASHES in request.session
    waiting = counts.of(request.user) if has_role else {}
    links = navigation.links(request) if has_role else ()
    if has_role:
        viewer.remember_language(request)
    return {
        "user": request.user,
        "links": [{**link, "count": waiting.get(link["name"])} for link in links],
        "unread": waiting.get("reconcile:inbox"),
        "home": navigation.url_if_installed("reconcile:overview" if has_role else "site:home"),
        "account": navigation.url_if_installed("reconcile:preferences" if has_role else "site:password"),
        "flashes": request.session.pop(FLASHES) if shows_flashes else [],
        "is_held": has_role and pauses.is_paused(pauses.Scope.RESTORE),
        "preference": viewer.preference_of(request),
        "zone": timezone.get_current_timezone_name(),
        "environment": "" if conf.options().production else conf.options().environment,
        "refresh": conf.console().refresh_every,
    }


@register.simple_tag(takes_context=True)
def button(context: template.Context, label: Any, why: Any = "", *, href: str = "", **attributes: Any) -> str:
    """A button, or with `href` a link that looks like one. With `why` it is disabled and says so beside it.

    Buttons of one `group` that are disabled for one reason give it once. `key` is a keyboard shortcut.
    """
    if why:
        return _disabled_button(context, label, why, attributes.get("group"))
    attributes.pop("group", None)
    style = attributes.pop("class", "")
    if key := attributes.pop("key", ""):
        attributes |= {"data-key": key, "aria-keyshortcuts": key}
    if href:
        return format_html('<a class="button {}" href="{}"{}>{}</a>', style, href, flatatt(attributes), label)
    return format_html('<button class="{}"{}>{}</button>', style, flatatt(attributes), label)


def _disabled_button(context: template.Context, label: Any, why: Any, group: str | None) -> str:
    whole_page: Any = context.render_context.dicts[0]  # Included templates share only this outermost layer.
    used_ids = whole_page.setdefault("reconcile_reason_ids", [])
    reason_id = f"why-{zlib.crc32(f'{group or len(used_ids)} {why}'.encode()):x}"
    is_first = reason_id not in used_ids
    reason = format_html('<span class="why" id="{}">{}</span>', reason_id, why) if is_first else ""
    used_ids.append(reason_id)
    pattern = '<button disabled aria-describedby="{}" title="{}">{}</button>{}'
    return format_html(pattern, reason_id, why, label, reason)


@register.simple_block_tag(takes_context=True)
def confirmation(
    context: template.Context, content: str, id: str, label: Any, *, url: str = "", field: str = "do"
) -> str:
    """A form that a button with `popovertarget=id` opens, to confirm a step. It posts `id` as `field`."""
    values = {"content": content, "id": id, "label": label, "url": url, "field": field}
    return render_to_string(
        "reconcile/parts/confirmation.html", {**values, "csrf_token": context.get("csrf_token")}
    )
