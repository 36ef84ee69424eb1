"""Operations declared in TOML. Another service makes their calls."""

import difflib
import os
import re
import tomllib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from reconcile.core import registry
from reconcile.core.definitions import Provider
from reconcile.errors import DefinitionError
from reconcile.operation import Operation
from reconcile.remote.callbacks import Callbacks

POLL = "poll"

Reader = Callable[[Any], Any]

_DURATION = re.compile(r"(\d+(?:\.\d+)?) ?(ms|s|m|h|d)")
_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86_400}


def _of_type(what: str, *kinds: type) -> Reader:
    def read(value: Any) -> Any:
        if type(value) not in kinds:
            raise DefinitionError(f"must be {what}.")
        return value

    return read


_text = _of_type("text in quotes", str)
_whole = _of_type("a whole number", int)
_flag = _of_type("true or false", bool)
_table = _of_type("a table", dict)


def _list_of(read: Reader) -> Reader:
    return lambda value: [read(each) for each in (value if isinstance(value, list) else [value])]


def _or_false(read: Reader) -> Reader:
    return lambda value: None if value is False else read(value)


def _duration(value: Any) -> float:
    if isinstance(value, str) and (match := _DURATION.fullmatch(value)):
        return float(match[1]) * _SECONDS[match[2]]
    return _of_type('seconds, or text such as "30s", "5m", "24h" or "7d"', int, float)(value)


def _variable(value: Any) -> str:
    if not re.fullmatch(r"[A-Z_][A-Z0-9_]*", _text(value)):
        raise DefinitionError("must be the name of an environment variable in capitals, never the secret.")
    return value


def _expanded(value: Any) -> str:
    def variable(match: re.Match[str]) -> str:
        if match[1] not in os.environ:
            raise DefinitionError(f"uses the environment variable {match[1]}, which is not set.")
        return os.environ[match[1]]

    return re.sub(r"\$\{(\w+)\}", variable, _text(value))


def _route(value: Any) -> str:
    url = _expanded(value)
    if url == POLL:
        return url
    try:
        parts = urlsplit(url)
        whole = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        whole = False
    if not whole or re.search(r"\s", url):
        raise DefinitionError(f'must be "{POLL}", or a URL that begins with https:// or http://.')
    if "@" in parts.netloc:
        raise DefinitionError("must not hold a user name or password. Callbacks are signed instead.")
    return url


_PROVIDER: dict[str, Reader] = {
    **dict.fromkeys(("dedupes_for", "lookup_lag", "retention", "settles_within"), _or_false(_duration)),
    **dict.fromkeys(
        ("connect_timeout", "deadline", "backoff", "max_backoff", "cooldown", "max_retry_after"), _duration
    ),
    **dict.fromkeys(("attempts", "concurrency"), _whole),
    **dict.fromkeys(("rate", "account", "dashboard"), _expanded),
    "lookup_after": _list_of(_duration),
    "reserve": _of_type("a number", int, float),
    "trip_after": _or_false(_whole),
    **dict.fromkeys(("live", "errors_stay_open", "failures_are_final"), _flag),
}
_OPERATION: dict[str, Reader] = {
    **dict.fromkeys(("team", "lane", "subject", "runbook"), _text),
    **dict.fromkeys(("version", "max_calls"), _whole),
    "reads": _list_of(_whole),
    "masked": _list_of(_text),
    "samples": _list_of(_table),
    "expires_after": _duration,
    "secret_env": _variable,
    "stages": _table,
}
_STAGE: dict[str, Reader] = {
    **dict.fromkeys(("provider", "description", "amount", "currency", "recipient"), _text),
    **dict.fromkeys(("send", "redo"), _route),
    "lookup": _or_false(_route),
    "after": _list_of(_text),
    "replaceable": _flag,
    "attempts": _whole,
    **dict.fromkeys(("deadline", "settles_within"), _duration),
}
_REQUIRED = {
    "dedupes_for": 'how long the provider honours a repeated key, such as "24h", or false if it does not',
    "stages": "at least one [operations.NAME.stages.NAME] table",
    "provider": "the name of one of this file's [providers.NAME] tables",
    "lookup": f'a callback URL, "{POLL}", or false if the provider cannot be asked',
}


def host_operations() -> list[str]:
    """The names of those that the project has declared, here or in Python."""
    return sorted({definition.name for definition in registry.hosts_definitions()})


def load(path: Path) -> list[Operation]:
    """Declare what the file holds. An error names the file, the table and the key."""
    with _at(f"{path}:"):
        top = _read(_parse(path), {"providers": _table, "operations": _table})
        providers = {}
        for name, table in top.get("providers", {}).items():
            with _at(f"[providers.{name}]"):
                providers[name] = Provider(name, **_read(table, _PROVIDER))
        if not top.get("operations"):
            raise DefinitionError("declares no operation. Add an [operations.NAME] table.")
        return [_operation(name, table, providers) for name, table in top["operations"].items()]


@contextmanager
def _at(place: str) -> Iterator[None]:
    try:
        yield
    except DefinitionError as error:
        raise DefinitionError(f"{place} {error}") from None


def _parse(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise DefinitionError(f"cannot be opened: {error.strerror}.") from None
    except UnicodeError:
        raise DefinitionError("is not UTF-8, which TOML must be.") from None
    except tomllib.TOMLDecodeError as error:
        raise DefinitionError(f"is not valid TOML: {error}.") from None


def _read(table: Any, readers: Mapping[str, Reader]) -> dict[str, Any]:
    values = {}
    for key, value in _table(table).items():
        if key not in readers:
            near = difflib.get_close_matches(key, readers, n=1)
            hint = f"Did you mean {near[0]!r}?" if near else f"Its keys are: {', '.join(sorted(readers))}."
            raise DefinitionError(f"has no key {key!r}. {hint}")
        with _at(key):
            values[key] = readers[key](value)
    for key, what in _REQUIRED.items():
        if key in readers and values.get(key, {}) == {}:
            raise DefinitionError(f"needs {key}: {what}.")
    return values


def _operation(name: str, table: Any, providers: dict[str, Provider]) -> Operation:
    with _at(f"[operations.{name}]"):
        settings = _read(table, _OPERATION)
        tables, secret_env = settings.pop("stages"), settings.pop("secret_env", "")
        operation = Operation(name, **settings)
    stages = {}
    for stage, each in tables.items():
        with _at(f"[operations.{name}.stages.{stage}]"):
            stages[stage] = _read(each, _STAGE)
            if strangers := set(stages[stage].get("after", ())) - tables.keys():
                raise DefinitionError(f"after names {min(strangers)!r}, which is not a stage of {name!r}.")
    with _at(f"[operations.{name}]"):
        order = _in_order({stage: each.get("after", []) for stage, each in stages.items()})
    for stage in order:
        with _at(f"[operations.{name}.stages.{stage}]"):
            _stage(operation, stage, stages[stage], providers, secret_env)
    return operation


def _in_order(earlier: dict[str, list[str]]) -> list[str]:
    """Each stage after those that it waits for, since tools that rewrite TOML may sort its tables."""
    try:
        return list(TopologicalSorter(earlier).static_order())
    except CycleError as error:
        raise DefinitionError(
            f"has stages that wait for each other: {', '.join(error.args[1][1:])}."
        ) from None


def _stage(
    operation: Operation, name: str, settings: dict[str, Any], providers: dict[str, Provider], secret_env: str
) -> None:
    wanted = settings.pop("provider")
    if wanted not in providers:
        raise DefinitionError(f"provider is {wanted!r}, and this file has no [providers.{wanted}] table.")
    routes = {"send": settings.pop("send", POLL), "lookup": settings.pop("lookup")}
    routes["redo"] = settings.pop("redo", routes["send"])
    urls = {role: route for role, route in routes.items() if route not in (POLL, None)}
    if urls and not secret_env:
        raise DefinitionError(
            f"has a callback URL, so [operations.{operation.name}] needs secret_env: "
            "the name of the environment variable that holds the signing secret."
        )
    callbacks = Callbacks(urls, secret_env, providers[wanted].connect_timeout)
    remote = [role for role, route in routes.items() if route == POLL]
    stage = operation.stage(callbacks.send, name=name, provider=providers[wanted], remote=remote, **settings)
    if "lookup" in urls:
        stage.lookup(callbacks.look_up)
