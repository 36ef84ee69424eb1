"""What the reader asks when a date can be read in more than one way."""

from datetime import date

from reconcile.tabular.messages import say
from reconcile.tabular.problems import Unreadable, quoted
from reconcile.tabular.zones import AMBIGUOUS

_MONTHS = (
    *(say("January"), say("February"), say("March"), say("April"), say("May"), say("June")),
    *(say("July"), say("August"), say("September"), say("October"), say("November"), say("December")),
)


def which_year(text: str) -> Unreadable:
    cause = say(
        "%(cell)s could begin or end with its year, and no other date tells which. Choose the date order.",
        cell=quoted(text),
    )
    return Unreadable(cause, option="date_order", choices=("dmy", "mdy", "ymd"))


def which_month(text: str, first: int, second: int) -> Unreadable:
    if not first or not second:
        raise ValueError  # It is not a date either way.
    cause = say(
        "%(cell)s could be %(day)s %(month)s or %(other_day)s %(other_month)s, "
        "and no other date tells which. Choose the date order.",
        cell=quoted(text),
        day=first,
        month=_MONTHS[second - 1],
        other_day=second,
        other_month=_MONTHS[first - 1],
    )
    return Unreadable(cause, option="date_order", choices=("dmy", "mdy"))


def which_zone(label: str) -> Unreadable:
    if label in AMBIGUOUS:
        cause = say("%(zone)s is the name of several time zones. Choose the time zone.", zone=quoted(label))
    else:
        cause = say("%(zone)s is not a known time zone. Choose the time zone.", zone=quoted(label))
    return Unreadable(cause, option="timezone", choices=AMBIGUOUS.get(label, ()))


def zone_out_of_season(zone: str, region: str, day: date) -> Unreadable:
    cause = say(
        "The header says %(zone)s, which %(region)s does not use on %(day)s. Choose the time zone.",
        zone=zone,
        region=region,
        day=day,
    )
    return Unreadable(cause, option="timezone", choices=[region, zone])
