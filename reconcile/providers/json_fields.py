"""Which fields of a JSON object mean what."""

import json
from collections.abc import Collection
from dataclasses import dataclass
from decimal import Decimal, InvalidOperation
from typing import Any

from reconcile import money
from reconcile.core.reasons import _
from reconcile.errors import DefinitionError
from reconcile.outcomes import Accepted, Done, Mismatch, Outcome, Rejected, Unknown
from reconcile.providers import reading


def parsed(content: bytes) -> Any:
    """Fractions are kept exact, since they may be money."""
    return json.loads(content, parse_float=Decimal) if content.strip() else None


def at(value: Any, path: str) -> Any:
    """What is at a dotted path such as "data.items.0", or None. The empty path is the value itself."""
    names = [name for name in path.split(".") if name]
    while names:
        used = 1
        if isinstance(value, list) and names[0].isdecimal():
            value = value[int(names[0])] if int(names[0]) < len(value) else None
        elif isinstance(value, dict):
            # A name may hold dots of its own, as "@odata.nextLink" does.
            used = next((count for count in range(1, len(names) + 1) if ".".join(names[:count]) in value), 1)
            value = value.get(".".join(names[:used]))
        else:
            return None
        names = names[used:]
    return value


def placed(body: dict[str, Any], path: str, value: Any) -> dict[str, Any]:
    """A copy of the body with the value at a dotted path."""
    name, _dot, rest = path.partition(".")
    return {**body, name: placed(body.get(name) or {}, rest, value) if rest else value}


@dataclass(frozen=True, kw_only=True)
class Fields:
    """Dotted paths into the provider's object, and the values of its status. "" is a field that it lacks."""

    reference: str = "reference"
    id: str = "id"
    status: str = "status"
    done: Collection[Any] = ()
    accepted: Collection[Any] = ()
    failed: Collection[Any] = ()
    amount: str = ""
    currency: str = ""
    major_units: bool = False
    account: str = ""
    tenant: str = ""
    live: str = ""

    def __post_init__(self) -> None:
        for name in ("done", "accepted", "failed"):
            given = getattr(self, name)
            values = [given] if isinstance(given, str | int) else given
            object.__setattr__(self, name, frozenset(map(_spelt, values)))
        if self.status and not self.done:
            raise DefinitionError(
                'Fields: list the statuses that mean done, or give status="" if there is none.'
            )
        if len({*self.done, *self.accepted, *self.failed}) < sum(
            map(len, (self.done, self.accepted, self.failed))
        ):
            raise DefinitionError("Fields: a status is listed under two meanings.")
        if self.major_units and not (self.amount and self.currency):
            raise DefinitionError("Fields: major_units needs the amount and currency fields.")

    def reference_of(self, item: Any) -> str:
        found = at(item, self.reference) if self.reference else None
        return "" if found is None else str(found)

    def read(self, item: Any) -> Outcome:
        """A field that was named and is not there makes it unknown: it cannot be compared."""
        paths = {
            "provider_ref": self.id,
            "currency": self.currency,
            "account": self.account,
            "tenant": self.tenant,
        }
        for path in (*paths.values(), self.status, self.amount, self.live):
            if path and not isinstance(at(item, path), str | int | float | Decimal):
                reason = _("The provider's object has no value at %(path)s.", path=repr(path))
                return Unknown(reason, provider_ref=self._id_of(item))
        facts: dict[str, Any] = {name: str(at(item, path)) for name, path in paths.items() if path}
        if self.live:
            facts["live"] = _spelt(at(item, self.live)) in ("true", "1", "live", "production")
        status = _spelt(at(item, self.status)) if self.status else ""
        if status in self.failed:
            reason = _("The provider reports the status %(status)s.", status=reading.code(status))
            return Rejected(reason, **facts)
        if self.status and status not in (*self.done, *self.accepted):
            code = reading.code(status)
            reason = _("The status %(status)s has no meaning in this provider's fields.", status=code)
            return Unknown(reason, **facts)
        if self.amount:
            if (amount := self._minor_units(at(item, self.amount), facts.get("currency", ""))) is None:
                found = {"amount": reading.code(str(at(item, self.amount)))}
                return Mismatch(_("The amount is not a whole number of minor units."), found=found, **facts)
            facts["amount"] = amount
        return (Accepted if status in self.accepted else Done)(**facts)

    def _id_of(self, item: Any) -> str | None:
        found = at(item, self.id) if self.id else None
        return str(found) if isinstance(found, str | int) else None

    def _minor_units(self, value: Any, currency: str) -> int | None:
        try:
            number = Decimal(str(value))
            if not number.is_finite() or not -20 < number.adjusted() < 20:
                return None
        except InvalidOperation:
            return None
        number = number.scaleb(money.digits(currency) if self.major_units else 0)
        return int(number) if number == int(number) else None


def _spelt(value: Any) -> str:
    return str(value).casefold()
