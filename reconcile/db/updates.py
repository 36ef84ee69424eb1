"""Saving many rows that have changed in the same way, as the cases of one outage do."""

from collections.abc import Iterable, Sequence

from django.db.models import Model


def save_alike(rows: Iterable[Model], fields: Sequence[str]) -> None:
    """One UPDATE for each set of values. `bulk_update` builds an expression for every value of every row."""
    alike: dict[tuple[object, ...], list[Model]] = {}
    for row in rows:
        alike.setdefault(tuple(getattr(row, name) for name in fields), []).append(row)
    for values, same in alike.items():
        found = type(same[0])._default_manager.filter(pk__in=[row.pk for row in same])
        found.update(**dict(zip(fields, values, strict=True)))
