"""The one kind of column that the console's tables have."""

from collections.abc import Callable
from typing import Any

import django_tables2


class Column(django_tables2.Column):
    """`cell` is a function of the row's record, or the name of a template in `reconcile/cells/`.

    A function's result is escaped. A template sees the page's context and the `record`.
    With `names_row`, the template's output is the row's header. On a phone, a table with `as_cards` shows
    every column, and those whose style has "labelled" show their heading too.
    """

    empty_values = ()

    def __init__(
        self,
        label: Any,
        cell: Callable[[Any], Any] | str,
        style: str = "",
        *,
        sort: tuple[str, ...] = (),
        names_row: bool = False,
        hide_label: bool = False,
        **options: Any,
    ) -> None:
        # Sorting ends on the id, so that equal rows keep their places from page to page.
        super().__init__(label, order_by=(*sort, "id"), orderable=bool(sort), **options)
        self.cell, self.style, self.names_row, self.hide_label = cell, style, names_row, hide_label
        self.template = "" if callable(cell) else f"reconcile/cells/{cell}.html"

    def render(self, record: Any) -> Any:
        return self.cell(record) if callable(self.cell) else ""
