"""A call's key or tenant, from a template such as "order-{order_id}" or from a function of its arguments."""

import re
from collections.abc import Callable, Collection, Mapping
from datetime import date
from decimal import Decimal
from enum import Enum
from string import Formatter
from typing import Any
from uuid import UUID

from django.db.models import Model

from reconcile.errors import DefinitionError, InvalidInput

Template = str | Callable[..., Any]


def check(template: Any, parameters: Collection[str], what: str) -> None:
    if callable(template):
        return
    if not isinstance(template, str):
        raise DefinitionError(f'{what} is a template such as "order-{{order_id}}", or a function.')
    try:
        fields = [field for _, field, _, _ in Formatter().parse(template) if field is not None]
    except ValueError as error:
        raise DefinitionError(f"{what} is not a valid template: {error}.") from None
    for field in fields:
        if re.split(r"[.\[]", field)[0] not in parameters:
            raise DefinitionError(
                f"{what} names {{{field}}}, and the parameters are: {', '.join(parameters) or 'none'}."
            )


def fill(template: str, values: Mapping[str, Any]) -> str:
    try:
        return _Steady().vformat(template, (), values)
    except (LookupError, AttributeError, TypeError) as error:
        raise InvalidInput(f"{template!r} cannot be filled in from the arguments: {error!r}.") from None


class _Steady(Formatter):
    """Refuses a value whose text could differ at a repeat, or be the same for other work."""

    def get_field(self, field_name: str, args: Any, kwargs: Any) -> Any:
        value, name = super().get_field(field_name, args, kwargs)
        value = value.pk if isinstance(value, Model) else value
        if value == "" or not isinstance(value, str | int | float | UUID | Decimal | date | Enum):
            what = "empty" if value in (None, "") else f"a {type(value).__name__}"
            raise InvalidInput(f"{{{field_name}}} is {what}, so it cannot name this work. Use an id.")
        return value, name
