"""Decides which column holds which field."""

import re
import string
from functools import reduce

from reconcile.core.reasons import _
from reconcile.tabular import shapes
from reconcile.tabular.categories import DIRECTIONS
from reconcile.tabular.cells import word
from reconcile.tabular.currencies import currencies_of
from reconcile.tabular.headers import Header, split_currency
from reconcile.tabular.options import Options
from reconcile.tabular.problems import Notes, quoted
from reconcile.tabular.statuses import MEANINGS
from reconcile.tabular.zones import split_zone

ID_FIELDS = ("reference", "provider_ref", "second_reference")
MONEY_FIELDS = ("amount", "debit", "credit")
TEXT_FIELDS = ("text", *(f"text_{number}" for number in range(2, 17)))

_MAY_NAME_AN_ID = re.compile(r"ref(?!und|usal)|order|invoice|(?:transaction|txn|payment)(?:id|no|num)|单号")
_FIELDS: dict[str, str] = {
    "reference": _("reference"),
    "status": _("status"),
    "amount": _("amount"),
    "currency": _("currency"),
    "date": _("date"),
}


def _either(one: object, other: object) -> str:
    return _("%(one)s or the %(other)s", one=one, other=other)


def suggest_columns(header: Header, notes: Notes) -> dict[str, int]:
    """The column of each field that the layout recognises."""
    if not header.has_names:
        return _by_content(header)
    layout, found = header.layout, {}
    for field, names in layout.headers.items():
        for name in names:
            if indexes := [index for index, bare in enumerate(header.words) if bare == name]:
                # Stripe gives each time twice, and only `created_utc` says in which zone.
                found[field] = max(indexes, key=lambda index: bool(split_zone(header.names[index])[1]))
                break
    # A bank may spread its text over "Description 1", "Description 2" and so on.
    unnumbered = [name.rstrip(string.digits) for name in header.words]
    texts = [
        at for name in layout.headers.get("text", ()) for at, bare in enumerate(unnumbered) if bare == name
    ]
    found |= zip(TEXT_FIELDS, texts, strict=False)
    for field, pattern in layout.metadata.items():
        if (index := _metadata(header, pattern, notes)) is not None:
            found[field] = index
    if "date" not in found and "time" in found:
        found["date"] = found.pop("time")
    if found.get("time") == found.get("date"):
        found.pop("time", None)
    return found


def _by_content(header: Header) -> dict[str, int]:
    """For a file with no header. A field that two columns could hold is left for a person to choose."""
    by_shape = shapes.of_columns([row for row in header.below if shapes.is_data(row)])
    found = {shape: places[0] for shape, places in by_shape.items() if len(places) == 1 or shape == "date"}
    texts = by_shape.get("text", []) + ([] if "reference" in found else by_shape.get("reference", []))
    return found | dict(zip(TEXT_FIELDS, texts, strict=False))


def _direction_column(header: Header, found: dict[str, int]) -> int | None:
    """In a file with no signs, a column that holds nothing but words such as Debit and Credit."""
    if any(re.search(r"[-−(]", cell) for cell in _sample(header, found["amount"])):
        return None
    for index, name in enumerate(header.words):
        cells = set(map(word, _sample(header, index))) - {""}
        is_free = index not in found.values() or index == found.get("kind")
        is_of_card = re.search("card|fund|method|account|source", name)
        is_clear = name == "direction" or all(len(cell) > 1 for cell in cells)  # "C" may be anything.
        if cells and is_free and is_clear and not is_of_card and all(map(DIRECTIONS.get, cells)):
            return index
    return None


def _add_direction(header: Header, found: dict[str, int], notes: Notes) -> None:
    if (index := _direction_column(header, found)) is None:
        return
    name = quoted(header.label(index))
    if all("".join(row[index : index + 1]).strip() for row in header.below if shapes.is_data(row)):
        found["direction"] = index
        notes.add(_("The column %(name)s was read as the direction.", name=name))
    else:
        notes.add(
            _("The column %(name)s gives a direction for only some rows, so it was not read.", name=name)
        )


def _sample(header: Header, index: int) -> list[str]:
    return [row[index] for row in header.below if index < len(row)]


def choose_columns(header: Header, options: Options, notes: Notes) -> dict[str, int]:
    chosen = options.columns
    found = suggest_columns(header, Notes() if "reference" in chosen else notes)
    for field, label in chosen.items():
        index = header.index(label) if label else None
        if index != found.get(field):
            dropped = {field, f"refund_{field}", f"second_{field}", *(TEXT_FIELDS if field == "text" else ())}
            dropped |= {"own_amount"} if field == "amount" else set()
            dropped |= {other for other, place in found.items() if place == index and other not in chosen}
            found = {other: place for other, place in found.items() if other not in dropped}
            found |= {} if index is None else {field: index}
    if "amount" in found:
        sides = {"debit", "credit"}
        unwanted = {"amount"} if any(map(chosen.get, sides)) and not chosen.get("amount") else sides
        found = {field: index for field, index in found.items() if field not in unwanted}
    if header.layout.is_plain and "amount" in found and "direction" not in found | chosen:
        _add_direction(header, found, notes)
    if header.layout.is_plain and "amount" in found and "currency" not in chosen:
        _prefer_currency_of_amount(header, found, notes)
    if header.has_names:
        _check(header, found, chosen, notes)
    else:
        _check_places(header, found, chosen, notes)
    return found


def _prefer_currency_of_amount(header: Header, found: dict[str, int], notes: Notes) -> None:
    """A file may have several amounts. "Net amount" is in "Net currency", and "Amount (USD)" in dollars."""
    amount = header.words[found["amount"]]
    partner = amount.replace("amount", "currency").replace("金额", "币种")
    if partner != amount and partner in header.words:
        found["currency"] = header.words.index(partner)
    named = split_currency(header.names[found["amount"]])[1]
    if named and "currency" in found:
        listed = {code for cell in _sample(header, found["currency"]) for code in currencies_of(cell.upper())}
        if listed - {named}:
            name = quoted(header.names[found.pop("currency")])
            note = _("The amounts are in %(currency)s, so %(name)s was not read.", currency=named, name=name)
            notes.add(note)


def _check_places(header: Header, found: dict[str, int], chosen: dict[str, str], notes: Notes) -> None:
    if "amount" not in chosen and found.keys().isdisjoint(MONEY_FIELDS):
        raise header.problem(_("The file has no header, and no column is known to hold the amount."))
    in_order = sorted((index, "text" if field in TEXT_FIELDS else field) for field, index in found.items())
    places = ", ".join(f"#{index + 1} {field}" for index, field in in_order)
    notes.add(_("The file has no header. Its columns were read as %(names)s.", names=places))


def _check(header: Header, found: dict[str, int], chosen: dict[str, str], notes: Notes) -> None:
    for field, index in found.items():
        bare = header.words[index]
        rivals = [name for name, other in zip(header.names, header.words, strict=True) if other == bare]
        repeated = header.label(index).startswith("#") or (len(rivals) > 1 and field == "amount")
        if repeated and field not in chosen and field not in ("kind", "direction", *TEXT_FIELDS):
            label, name = _FIELDS.get(field, field), quoted(header.names[index])
            cause = _("More than one column could be the %(field)s: %(name)s.", field=label, name=name)
            raise header.problem(cause)
    if header.layout.is_plain:
        _check_ids(header, found, chosen, notes)
        _check_sides(header, found, chosen)
        _check_unread(header, found, chosen, notes)


def _check_ids(header: Header, found: dict[str, int], chosen: dict[str, str], notes: Notes) -> None:
    unread = [name for index, name in enumerate(header.names) if index not in found.values()]
    likely = [name for name in unread if _MAY_NAME_AN_ID.search(word(name))]
    if "reference" not in found and "provider_ref" not in found:
        # A bank's table has only text, in which the reference sits.
        if "text" not in found or ("text" not in chosen and likely):
            raise header.problem(_("No column is known to hold our reference or the provider's id."))
    elif likely and "reference" not in found and "reference" not in chosen:
        notes.add(_unread_references(likely))


def _check_sides(header: Header, found: dict[str, int], chosen: dict[str, str]) -> None:
    """With only one of debit and credit, the rows of the other would have no amount."""
    sides = {"debit", "credit"}
    if len(known := sides & found.keys()) == 1 and sides.isdisjoint(chosen):
        (side,) = known
        rows = [row for row in header.below if len(row) > found[side] and shapes.is_data(row)]
        if not all(re.search("[1-9]", row[found[side]]) for row in rows):
            raise header.problem(_("No column is known to hold the %(field)s.", field=_FIELDS["amount"]))


def _check_unread(header: Header, found: dict[str, int], chosen: dict[str, str], notes: Notes) -> None:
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
        is_about_money = "currency" in found or found.keys().isdisjoint(ID_FIELDS)
        if not chosen and (len(missing) == 3 or ("amount" in missing and is_about_money)):
            raise header.problem(cause)
        names = ", ".join(map(quoted, unused[:20]))
        notes.add(_("%(cause)s These columns were not read: %(names)s.", cause=cause, names=names))


def _may_hold_statuses(header: Header, index: int) -> bool:
    cells = set(map(word, _sample(header, index))) - {""}
    named = header.words[index].endswith(("status", "outcome", "result", "状态"))
    return bool(cells) and (named or cells <= MEANINGS.keys())


def _metadata(header: Header, pattern: str, notes: Notes) -> int | None:
    matches = [re.fullmatch(pattern, word(name)) for name in header.names]
    keys = {index: match[match.lastindex or 0] for index, match in enumerate(matches) if match}
    for likely in ("^reconcile", "^(our)?ref(erence)?$", "ref(erence)?(id)?$", ""):
        if len(indexes := [index for index, key in keys.items() if re.search(likely, key)]) == 1:
            return indexes[0]
    if keys:
        notes.add(_unread_references([header.names[index] for index in keys]))
    return None


def _unread_references(headers: list[str]) -> str:
    names = ", ".join(map(quoted, headers[:20]))
    return _("Our reference could be in any of %(names)s. None was read: choose its column.", names=names)
