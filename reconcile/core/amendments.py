"""Corrections to an operation's input. Each is the new values of some fields, by their dotted paths. Pure."""

from collections.abc import Collection, Iterable, Iterator
from copy import deepcopy
from typing import Any

from reconcile.errors import InvalidInput

Amendment = dict[str, Any]
Path = tuple[str, ...]
_ABSENT = object()


def amended(first: Any, amendments: Iterable[Amendment]) -> Any:
    value = deepcopy(first)
    for amendment in amendments:
        for path, new in amendment.items():
            *parents, name = path.split(".")
            holder = value
            for parent in parents:
                holder = holder.setdefault(parent, {})
            holder[name] = deepcopy(new)
    return value


def amendment_for(current: Any, given: Any, amendable: Collection[str], under: str = "") -> Amendment:
    """What `given` changes. It may leave fields out, and may repeat those that cannot be changed."""
    if not isinstance(given, dict) or not isinstance(current, dict):
        what = f"input[{under[:-1]!r}]" if under else "the input"
        raise InvalidInput(f"To be amended, {what} and its correction must both be objects.")
    found = {}
    for name, value in given.items():
        path = f"{under}{name}"
        if _same(value, current.get(name, _ABSENT)):
            continue
        if path in amendable and "." not in name:
            found[path] = value
        elif any(allowed.startswith(f"{path}.") for allowed in amendable) and "." not in name:
            found |= amendment_for(current.get(name, {}), value, amendable, f"{path}.")
        else:
            allowed = ", ".join(sorted(amendable))
            raise InvalidInput(f"input[{path[:60]!r}] cannot be amended. These fields can: {allowed}.")
    return found


def differences(before: Any, after: Any, under: Path = ()) -> Iterator[Path]:
    """The innermost fields that differ."""
    if isinstance(before, dict) and isinstance(after, dict):
        for name in sorted(before.keys() | after.keys()):
            yield from differences(before.get(name, _ABSENT), after.get(name, _ABSENT), (*under, name))
    elif not _same(before, after):
        yield under


def _same(one: Any, other: Any) -> bool:
    return one == other and isinstance(one, bool) == isinstance(other, bool)
