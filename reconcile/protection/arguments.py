"""A call's arguments as an operation's input, and back again. Nothing is pickled.

The input is plain JSON, by parameter. Where JSON would change a value's type, `$types` lists its place and
what it was.
"""

import base64
import dataclasses
import inspect
import sys
from collections.abc import Callable, Mapping
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from functools import reduce
from pathlib import PosixPath
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

from django.apps import apps
from django.db.models import Model

from reconcile.errors import InvalidInput, ReconcileError

TYPES = "$types"
DEEPEST = 32  # It stops a list that holds itself. MAX_INPUT_DEPTH is applied later.
_RECEIVERS = ("self", "cls", "context")  # The last is what django.tasks passes with `takes_context`.
_VARIADIC: dict[object, Any] = {inspect.Parameter.VAR_POSITIONAL: (), inspect.Parameter.VAR_KEYWORD: {}}

Place = list[str | int]


def _write_datetime(value: datetime) -> str:
    return value.isoformat() + (f"[{value.tzinfo.key}]" if isinstance(value.tzinfo, ZoneInfo) else "")


def _read_datetime(text: str) -> datetime:
    moment, _, zone = text.removesuffix("]").partition("[")
    value = datetime.fromisoformat(moment)
    return value.astimezone(ZoneInfo(zone)) if zone else value


# How each type becomes something nearer to JSON, and how it is made again from that.
_CODECS: dict[type, tuple[Callable[[Any], Any], Callable[[Any], Any]]] = {
    tuple: (list, tuple),
    set: (lambda value: sorted(value, key=repr), set),
    frozenset: (lambda value: sorted(value, key=repr), frozenset),
    dict: (lambda value: [list(pair) for pair in value.items()], dict),  # With keys that are not text.
    bytes: (lambda value: base64.b64encode(value).decode(), base64.b64decode),
    Decimal: (str, Decimal),
    UUID: (str, UUID),
    PosixPath: (str, PosixPath),
    date: (date.isoformat, date.fromisoformat),
    time: (time.isoformat, time.fromisoformat),
    datetime: (_write_datetime, _read_datetime),
    timedelta: (lambda value: [value.days, value.seconds, value.microseconds], lambda got: timedelta(*got)),
}
_READERS = {kind.__name__: read for kind, (_, read) in _CODECS.items()} | {"float": float}


class NotStored(ReconcileError):
    """An argument cannot be made again from what was stored."""


class Arguments:
    """The parameters of one function. `rebuild` makes anew those that are not to be stored."""

    def __init__(self, function: Callable[..., Any], rebuild: Mapping[str, Callable[[], Any]]) -> None:
        self.function, self.signature, self.rebuild = function, inspect.signature(function), rebuild
        self.path = f"{function.__module__}.{function.__qualname__}"

    def bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        bound = self.signature.bind(*args, **kwargs)
        bound.apply_defaults()
        return bound.arguments

    def store(self, values: Mapping[str, Any]) -> dict[str, Any]:
        stored, types = {}, []
        for position, (name, value) in enumerate(values.items()):
            if name in self.rebuild:
                continue
            own: list[Any] = []
            if position == 0 and self._is_own_task(value):
                stored[name], own = value.name, [[[name], "task"]]
            else:
                try:
                    stored[name] = _plain(value, [name], own)
                except InvalidInput:
                    is_default = value is self.signature.parameters[name].default
                    if is_default or (position == 0 and name in _RECEIVERS):
                        continue
                    raise
            types += own
        return stored | ({TYPES: types} if types else {})

    def _is_own_task(self, value: Any) -> bool:
        """Celery's `bind=True` passes the task, whose `run` is this function."""
        is_a_task = hasattr(value.__class__, "apply_async")
        return is_a_task and inspect.unwrap(value.__class__.run) is inspect.unwrap(self.function)

    def by_meaning(self, stored: Mapping[str, Any]) -> dict[str, Any]:
        """What a repeat must share. A queue may turn a tuple into a list, and a deploy may add a default."""
        parameters = self.signature.parameters.values()
        defaults = self.store({p.name: p.default for p in parameters if p.default is not p.empty})
        return {name: value for name, value in {**defaults, **stored}.items() if name != TYPES}

    def restore(self, stored: dict[str, Any]) -> inspect.BoundArguments:
        """It uses `stored` up."""
        for (*path, last), kind in stored.pop(TYPES, ()):
            holder = reduce(lambda value, step: value[step], path, stored)
            holder[last] = _typed(holder[last], kind)
        stored |= {name: make() for name, make in self.rebuild.items()}
        if gone := stored.keys() - self.signature.parameters.keys():
            raise NotStored(f"The function no longer has the parameter {min(gone)!r}.")
        bound = self.signature.bind_partial()
        for name, parameter in self.signature.parameters.items():
            value = stored.get(name, _VARIADIC.get(parameter.kind, parameter.default))
            if value is parameter.empty:
                raise NotStored(f"The argument {name!r} was not stored. Say how to make it, with rebuild=.")
            bound.arguments[name] = value
        return bound


def _plain(value: Any, place: Place, types: list[Any]) -> Any:
    """Adds to `types` from the inside out, which is the order in which values can be made again."""
    if len(place) > DEEPEST:
        raise InvalidInput(f"The argument {place[0]!r} is nested more than {DEEPEST} deep.")
    kind, value = _nearer_to_json(value, place)
    if isinstance(value, list):
        value = [_plain(item, [*place, index], types) for index, item in enumerate(value)]
    elif isinstance(value, dict):
        value = {key: _plain(item, [*place, key], types) for key, item in sorted(value.items())}
    elif kind.startswith("model "):
        value = _plain(value, place, types)
    if kind:
        types.append([place, kind])
    return value


def _nearer_to_json(value: Any, place: Place) -> tuple[str, Any]:
    kind: Any = value.__class__  # Unlike `type`, it sees through a lazy object such as `request.user`.
    if isinstance(value, Enum) and _can_be_found(kind):
        return f"enum {_path_of(kind)}", value.name
    if isinstance(value, float):
        return "float" if value.is_integer() else "", value
    is_json_object = isinstance(value, dict) and all(isinstance(key, str) for key in value)
    if value is None or kind is list or (is_json_object and kind is dict) or isinstance(value, str | int):
        return "", value
    if kind in _CODECS:
        return kind.__name__, _CODECS[kind][0](value)
    if isinstance(value, Model) and value.pk is not None:
        return f"model {value._meta.label}", value.pk
    if isinstance(value, type) and _can_be_found(value):
        return "class", _path_of(value)
    if dataclasses.is_dataclass(value) and _can_be_found(kind):
        fields = [field.name for field in dataclasses.fields(value) if field.init]
        return f"dataclass {_path_of(kind)}", {name: getattr(value, name) for name in fields}
    what = f"an unsaved {kind.__name__}" if isinstance(value, Model) else f"a {kind.__name__}"
    raise InvalidInput(
        f"The argument {place[0]!r} holds {what}, which cannot be stored for a redo. "
        "Pass an id instead, or say how to make it with rebuild=."
    )


def _typed(value: Any, kind: str) -> Any:
    kind, _, name = kind.partition(" ")
    if kind == "model":
        return apps.get_model(name)._base_manager.get(pk=value)
    if kind == "task":
        return sys.modules["celery"].current_app.tasks[value]
    if kind == "class":
        return _class(value)
    if kind == "enum" and issubclass(found := _class(name), Enum):
        return found[value]
    if kind == "dataclass" and dataclasses.is_dataclass(_class(name)):
        return _class(name)(**value)
    return _READERS[kind](value)


def _path_of(kind: type) -> str:
    return f"{kind.__module__}:{kind.__qualname__}"


def _can_be_found(kind: type) -> bool:
    return "<locals>" not in kind.__qualname__


def _class(path: str) -> Any:
    """Stored text never causes an import."""
    module, _, name = path.partition(":")
    found = reduce(lambda holder, part: getattr(holder, part, None), name.split("."), sys.modules.get(module))
    if not isinstance(found, type):
        raise NotStored(f"The class {path} is not loaded in this process.")
    return found
