"""The coming shifts of a rotation."""

from datetime import datetime, tzinfo
from typing import Any

from django.utils import timezone
from django.utils.dateformat import format as format_date
from django.utils.html import format_html
from django.utils.translation import gettext_lazy as _
from django_tables2 import Table

from reconcile.access.permissions import name_of, sees
from reconcile.cases.shifts import Shift
from reconcile.console.lists.tables.base import Column
from reconcile.console.wording.markup import badge


def _time(moment: datetime, zone: tzinfo) -> str:
    """In the team's zone, and in the viewer's too if their clock differs."""
    theirs, own = moment.astimezone(zone), timezone.localtime(moment)
    also = "" if own.utcoffset() == theirs.utcoffset() else format_date(own, "D H:i T")
    pattern = '<time datetime="{}">{}</time> <small class="nowrap">{}</small>'
    return format_html(pattern, theirs.isoformat(), format_date(theirs, "D Y-m-d H:i"), also)


def _remark(shift: Shift) -> str:
    remarks: list[Any] = []
    if shift.override:
        remarks.append(_("Override."))
    elif shift.planned and shift.person != shift.planned:
        sentence = _("It is the turn of %(name)s, who is deactivated or cannot work on cases.")
        remarks.append(sentence % {"name": name_of(shift.planned)})
    if shift.person and not sees(shift.person, None):
        remarks.append(_("Sees only some tenants. The others’ cases go to the fallback owner."))
    return " ".join(map(str, remarks))


class ShiftTable(Table):
    as_cards = True

    person = Column(_("On call"), lambda row: row["person"] or badge(_("Nobody"), "warn"), "main title")
    starts = Column(_("From"), lambda row: row["starts"], "labelled")
    ends = Column(_("Until"), lambda row: row["ends"], "labelled")
    remark = Column(_("Remarks"), lambda row: row["remark"], "main muted", hide_label=True)

    def __init__(self, shifts: list[Shift], zone: tzinfo) -> None:
        rows: list[dict[str, Any]] = [
            {
                "person": name_of(shift.person),
                "starts": _time(shift.starts_at, zone) if place else _("Now"),
                "ends": _time(shift.ends_at, zone),
                "remark": _remark(shift),
            }
            for place, shift in enumerate(shifts)
        ]
        super().__init__(rows)
