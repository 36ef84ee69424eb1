"""A statement's warnings, saved choices and days, in the viewer's words."""

from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from typing import Any

from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from reconcile.console.statement_forms import COLUMNS, MEANINGS, MappingForm
from reconcile.console.wording import times
from reconcile.console.wording.stored import translated
from reconcile.statements import days, mappings, storage
from reconcile.tabular import Options

_OFFERS = {
    "minor_units": _("Change the unit"),
    "reverse_signs": _("Reverse the signs"),
    "currency": _("Use that currency"),
    "statuses": _("Take it to mean that it happened"),
    "columns": _("Use that column"),
    "provider": _("Match it with that provider"),
}
_OF_A_ROW = {
    "row": _("Row"),
    "reference": _("Reference"),
    "provider_ref": _("Provider’s id"),
    "status": _("Status"),
    "at": _("Date"),
}
_DAYS = {
    days.RECONCILED: (_("Reconciled"), "good"),
    days.DIFFERS: (_("Differs"), "warn"),
    days.MISSING: (_("No full statement"), "idle"),
    "": (_("No full statement"), "off"),
}


def stored(text: Any) -> str:
    return translated(storage.load_reason(text))


def warning(found: dict[str, Any]) -> dict[str, Any]:
    offer = next((_OFFERS[name] for name in found["fix"]), "")
    offer = _("Ignore that column") if found["code"] == "other_ids" else offer
    return {"code": found["code"], "text": stored(found["text"]), "offer": offer}


def choices(options: dict[str, Any]) -> Iterator[str]:
    options = mappings.lasting(Options(**options))  # An earlier release saved some that have no effect.
    for name, column in options.get("columns", {}).items():
        if column:
            yield f"{COLUMNS.get(name, name)}: {column}"
    for status, meaning in options.get("statuses", {}).items():
        yield f"“{status}”: {MEANINGS[meaning]}"
    for name, field in MappingForm.base_fields.items():
        if value := options.get(name):
            words = dict(getattr(field, "choices", ()))
            yield str(field.label) if value is True else f"{field.label}: {words.get(value, value)}"


def row_of(details: dict[str, Any]) -> list[tuple[str, str]]:
    """What a finding's page shows of its row."""
    cells = {name: str(details[name]) for name in _OF_A_ROW if details.get(name)}
    with suppress(KeyError, ValueError):  # It may be masked.
        cells["at"] = times.exact(datetime.fromisoformat(cells["at"]))
        if details.get("dates_alone"):
            cells["at"] = gettext("The day from %(time)s") % {"time": cells["at"]}
    return [(str(_OF_A_ROW[name]), cell) for name, cell in cells.items()]


def account(found: days.Account) -> dict[str, Any]:
    counts = [f"{word} {found.count(state)}" for state, (word, _shape) in _DAYS.items() if state]
    return {
        "name": " / ".join(filter(None, [found.provider, found.tenant])),
        "counts": " · ".join(counts),
        "days": [
            {
                "number": day.date.day,
                "label": f"{day.date}: {_DAYS[day.state][0]}",
                "shape": _DAYS[day.state][1],
                "statement": day.statement,
            }
            for day in found.days
        ],
    }
