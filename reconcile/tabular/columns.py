"""Decides which column holds which field."""

import re
from functools import reduce

from reconcile.core.reasons import _
from reconcile.tabular import layouts
from reconcile.tabular.cells import word
from reconcile.tabular.headers import Header
from reconcile.tabular.layouts import Layout
from reconcile.tabular.options import Options
from reconcile.tabular.problems import Notes, quoted
from reconcile.tabular.statuses import MEANINGS
from reconcile.tabular.zones import split_zone

_FIELDS: dict[str, str] = {
    "reference": _("reference"),
    "status": _("status"),
    "amount": _("amount"),
    "currency": _("currency"),
    "date": _("date"),
}


def _either(one: object, other: object) -> str:
    return _("%(one)s or the %(other)s", one=one, other=other)


def layout_of(header: Header) -> Layout:
    present = {*header.words, *map(word, header.names)}
    if "providerref" not in present and "reference" not in present:
        for layout in layouts.PROVIDERS:
            marked = not layout.marks or present.intersection(layout.marks)
            if marked and all(present.intersection(layout.columns[name]) for name in layout.needs):
                return layout
    return layouts.PLAIN


def suggest_columns(header: Header, notes: Notes) -> dict[str, int]:
    """The column of each field that the layout recognises."""
    layout, found = layout_of(header), {}
    for field, names in layout.columns.items():
        for name in names:
            if indexes := [index for index, bare in enumerate(header.words) if bare == name]:
                # Stripe gives each time twice, and only `created_utc` says in which zone.
                found[field] = max(indexes, key=lambda index: bool(split_zone(header.names[index])[1]))
                break
    for field, pattern in layout.metadata.items():
        if (index := _metadata(header, pattern, notes)) is not None:
            found[field] = index
    if "date" not in found and "time" in found:
        found["date"] = found.pop("time")
    return found


def choose_columns(header: Header, options: Options, notes: Notes) -> dict[str, int]:
    chosen = options.columns
    found = suggest_columns(header, Notes() if "reference" in chosen else notes)
    for field, label in chosen.items():
        index = header.index(label) if label else None
        if index != found.get(field):
            dropped = {field, f"refund_{field}", f"second_{field}"}
            dropped |= {other for other, place in found.items() if place == index and other not in chosen}
            found = {other: place for other, place in found.items() if other not in dropped}
            found |= {} if index is None else {field: index}
    if "amount" in found:
        sides = {"debit", "credit"}
        unwanted = {"amount"} if any(map(chosen.get, sides)) and not chosen.get("amount") else sides
        found = {field: index for field, index in found.items() if field not in unwanted}
    _check(header, found, chosen, notes)
    return found


def _check(header: Header, found: dict[str, int], chosen: dict[str, str], notes: Notes) -> None:
    for field, index in found.items():
        bare = header.words[index]
        rivals = [name for name, other in zip(header.names, header.words, strict=True) if other == bare]
        repeated = header.label(index).startswith("#") or (len(rivals) > 1 and field == "amount")
        if repeated and field not in chosen and field != "kind":
            label, name = _FIELDS.get(field, field), quoted(header.names[index])
            cause = _("More than one column could be the %(field)s: %(name)s.", field=label, name=name)
            raise header.problem(cause)
    if layout_of(header) is not layouts.PLAIN:
        return
    if "reference" not in found and "provider_ref" not in found:
        raise header.problem(_("No column is known to hold our reference or the provider's id."))
    if "status" not in found and "status" not in chosen:
        # Without a status every row counts as done, the failed ones too.
        for index, name in enumerate(header.names):
            is_unread = index not in found.values() or index == found.get("kind")
            if is_unread and _may_hold_statuses(header, index):
                raise header.problem(_("The column %(name)s may hold the status.", name=quoted(name)))
    unused = [name for index, name in enumerate(header.names) if name and index not in found.values()]
    missing = [field for field in ("status", "amount", "date") if field not in found and field not in chosen]
    if "amount" in missing and ("debit" in found or "credit" in found):
        missing.remove("amount")
    if unused and missing:
        fields = reduce(_either, [_FIELDS[field] for field in missing])
        cause = _("No column is known to hold the %(field)s.", field=fields)
        if not chosen and (len(missing) == 3 or ("amount" in missing and "currency" in found)):
            raise header.problem(cause)
        names = ", ".join(map(quoted, unused[:20]))
        notes.add(_("%(cause)s These columns were not read: %(names)s.", cause=cause, names=names))


def _may_hold_statuses(header: Header, index: int) -> bool:
    cells = {word(row[index]) for row in header.below if index < len(row)} - {""}
    named = header.words[index].endswith(("status", "outcome", "result"))
    return bool(cells) and (named or cells <= MEANINGS.keys())


def _metadata(header: Header, pattern: str, notes: Notes) -> int | None:
    matches = [re.fullmatch(pattern, word(name)) for name in header.names]
    keys = {index: match[match.lastindex or 0] for index, match in enumerate(matches) if match}
    for likely in ("^reconcile", "^(our)?ref(erence)?$", "ref(erence)?(id)?$", ""):
        if len(indexes := [index for index, key in keys.items() if re.search(likely, key)]) == 1:
            return indexes[0]
    if keys:
        names = ", ".join(quoted(header.names[index]) for index in keys)
        note = _("Our reference could be in any of %(names)s. None was read: choose its column.", names=names)
        notes.add(note)
    return None
