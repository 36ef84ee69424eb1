"""How a state, a time, an amount or a number looks on a page. Templates have these as filters."""

from datetime import datetime
from typing import Any

from django.utils.html import format_html
from django.utils.translation import get_language
from django.utils.translation import gettext as _

from reconcile.access.permissions import User, can_own
from reconcile.cases import wording
from reconcile.console.wording import terms, times
from reconcile.db import clock
from reconcile.money import format_money


def badge(label: Any, shape: str = "idle") -> str:
    """A word with a shape: good, warn, bad, gap, busy, idle or off."""
    return format_html('<span class="badge is-{}">{}</span>', shape, label)


def unable(person: User) -> str:
    """A warning beside the name of someone who is down for a duty that they cannot do."""
    if not person or can_own(person):
        return ""
    return badge(_("Cannot work on cases") if person.is_active else _("Deactivated"), "warn")


def state(name: str) -> str:
    return badge(*terms.STATES.get(name, (name, "idle")))


def standing(code: str) -> str:
    """The state of a proposal or of an alert. A proposal is `done` even if each of its redos failed."""
    if code == "done":
        return badge(_("Went ahead"))
    return badge(wording.label(code), terms.SHAPES.get(code, "idle"))


def item_standing(code: str) -> str:
    return badge(wording.item_status(code), terms.SHAPES.get(code, "idle"))


def risk(code: str) -> str:
    return badge(*terms.RISKS.get(code, (code, "idle")))


def when(moment: datetime | None) -> str:
    if not moment:
        return "–"
    return format_html('<time datetime="{}">{}</time>', times.local(moment).isoformat(), times.exact(moment))


def day_and_time(moment: datetime) -> str:
    """For a column of times, where the zone would be repeated on every row."""
    return _with_exact_time(moment, f"{times.local(moment):%Y-%m-%d %H:%M:%S}")


def ago(moment: datetime | None) -> str:
    """Such as "5 min ago" or "in 2 h". That is too coarse to be worth a query for the database's clock."""
    return _with_exact_time(moment, times.relative(moment, clock.local_time())) if moment else "–"


def _with_exact_time(moment: datetime, text: str) -> str:
    stamp = times.local(moment).isoformat()
    return format_html('<time datetime="{}" title="{}">{}</time>', stamp, times.exact(moment), text)


def money(amount: int | None, currency: str) -> str:
    if amount is None or not currency:
        return "–"
    return format_money(int(amount), currency, get_language() or "en")


def number(value: Any) -> str:
    return f"{value:,}" if isinstance(value, int) else str(value)
