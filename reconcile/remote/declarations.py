"""Operations declared in TOML. Another service makes their calls."""

import os
import tomllib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Any, NamedTuple

from reconcile.core import registry
from reconcile.core.calls import Call
from reconcile.core.definitions import Provider, StageDefinition
from reconcile.core.identity import field_of
from reconcile.core.reasons import _
from reconcile.errors import DefinitionError
from reconcile.operation import Operation
from reconcile.outcomes import Rejected
from reconcile.providers.events import Webhook
from reconcile.remote import accounts
from reconcile.remote.callbacks import POLL, Callbacks
from reconcile.remote.oauth import OAuthClient


class Credentials(NamedTuple):
    secret_env: str
    oauth: OAuthClient | None


def host_operations() -> list[str]:
    """The names of the operations that the project has declared, in TOML or in Python."""
    return sorted({definition.name for definition in registry.hosts_definitions()})


def load(path: Path) -> list[Operation]:
    """Declare what the file holds. An error names the file, the table and the key."""
    from reconcile.remote import schema  # It loads pydantic, which a project with no file does not need.

    with _at(f"{path}:"):
        top = schema.File.read(_parse(path))
        providers = {name: _provider(name, table) for name, table in top.get("providers", {}).items()}
        if not top.get("operations"):
            raise DefinitionError("declares no operation. Add an [operations.NAME] table.")
        declared = {name: _operation(name, table) for name, table in top["operations"].items()}
        operations = {name: operation for name, (operation, _tables, _secret) in declared.items()}
        for operation, tables, credentials in declared.values():
            _stages(operation, tables, providers, operations, credentials)
        return list(operations.values())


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


def _provider(name: str, table: Any) -> Provider:
    from reconcile.remote import schema

    with _at(f"[providers.{name}]"):
        settings = schema.ProviderTable.read(table)
        if "accounts" in settings:
            settings["accounts"] = accounts.declared(settings["accounts"])
    if "webhook" in settings:
        with _at(f"[providers.{name}.webhook]"):
            settings["webhook"] = _webhook(schema.WebhookTable.read(settings["webhook"]), settings)
    with _at(f"[providers.{name}]"):
        return Provider(name, **settings)


def _webhook(table: dict[str, Any], provider: dict[str, Any]) -> Webhook | None:
    from reconcile.providers.json_events import JsonEvents, webhook  # Late, since they load httpx.
    from reconcile.providers.json_fields import Fields

    variable, header = table.pop("secret_env"), table.pop("signature_header", "")
    if not (secrets := os.environ.get(variable, "").split()):
        raise DefinitionError(f"secret_env names the environment variable {variable}, which is not set.")
    if "accounts" in provider and not (table.get("account") or table.get("tenant")):
        raise DefinitionError("needs account or tenant: the field that says whose event it is.")
    types, item = table.pop("event_types"), table.pop("event_item", "data")
    return webhook(secrets, header, JsonEvents(Fields(**table), item, types).read)


def _operation(name: str, table: Any) -> tuple[Operation, dict[str, Any], Credentials]:
    """Returns it with the tables of its stages, and what its callbacks prove themselves with."""
    from reconcile.remote import schema

    with _at(f"[operations.{name}]"):
        settings = schema.OperationTable.read(table)
        tables, secret_env = settings.pop("stages"), settings.pop("secret_env", "")
        oauth = settings.pop("oauth", None)
        operation = Operation(name, **settings)
    with _at(f"[operations.{name}.oauth]"):
        client = None if oauth is None else OAuthClient(**schema.OAuthTable.read(oauth))
    return operation, tables, Credentials(secret_env, client)


def _stages(
    operation: Operation,
    tables: dict[str, Any],
    providers: dict[str, Provider],
    operations: dict[str, Operation],
    credentials: Credentials,
) -> None:
    from reconcile.remote import schema

    name, stages = operation.name, {}
    for stage in tables:
        with _at(f"[operations.{name}.stages.{stage}]"):
            has_children = isinstance(tables[stage], dict) and "children" in tables[stage]
            stages[stage] = (schema.ChildrenTable if has_children else schema.StageTable).read(tables[stage])
            if undeclared := set(stages[stage].get("after", ())) - tables.keys():
                raise DefinitionError(f"after names {min(undeclared)!r}, which is not a stage of {name!r}.")
    try:  # Tools that rewrite TOML may sort its tables, so each stage is put after those that it waits for.
        earlier = {stage: stages[stage].get("after", []) for stage in stages}
        order = list(TopologicalSorter(earlier).static_order())
    except CycleError as error:
        cycle = ", ".join(error.args[1][1:])
        raise DefinitionError(f"[operations.{name}] has stages that wait for each other: {cycle}.") from None
    for stage in order:
        with _at(f"[operations.{name}.stages.{stage}]"):
            if "children" in stages[stage]:
                _children(operation, stage, stages[stage], operations)
                continue
            undo, provider = stages[stage].pop("undo", None), stages[stage]["provider"]
            made = _stage(
                operation, partial(operation.stage, name=stage), stages[stage], providers, credentials
            )
        if undo is not None:
            with _at(f"[operations.{name}.stages.{stage}.undo]"):
                settings = {"provider": provider, **schema.UndoTable.read(undo)}
                _stage(operation, made.undo, settings, providers, credentials)


def _children(
    operation: Operation, name: str, settings: dict[str, Any], others: dict[str, Operation]
) -> None:
    child, path = settings.pop("children"), settings.pop("each")
    if child not in others:
        raise DefinitionError(f"children is {child!r}, and this file has no [operations.{child}] table.")
    if path.partition(".")[0] not in ("input", "results"):
        raise DefinitionError('each must begin with "input" or "results".')

    def listed(call: Call) -> Any:
        inputs = field_of({"input": call.input, "results": call.results}, path)
        if not isinstance(inputs, list):
            return Rejected(_("There is no list at %(path)s.", path=path))
        return [{"key": f"{call.key}/{name}/{n}", "input": each} for n, each in enumerate(inputs)]

    operation.children(others[child], name=name, **settings)(listed)


def _stage(
    operation: Operation,
    declare: Callable[..., StageDefinition],
    settings: dict[str, Any],
    providers: dict[str, Provider],
    credentials: Credentials,
) -> StageDefinition:
    wanted = settings.pop("provider")
    if wanted not in providers:
        raise DefinitionError(f"provider is {wanted!r}, and this file has no [providers.{wanted}] table.")
    routes = {"send": settings.pop("send", POLL), "lookup": settings.pop("lookup")}
    routes["redo"] = settings.pop("redo", routes["send"])
    urls = {role: route for role, route in routes.items() if route not in (POLL, None)}
    if urls and not credentials.secret_env:
        raise DefinitionError(
            f"has a callback URL, so [operations.{operation.name}] needs secret_env: "
            "the name of the environment variable that holds the signing secret."
        )
    callbacks = Callbacks(urls, credentials.secret_env, providers[wanted].connect_timeout, credentials.oauth)
    remote = [role for role, route in routes.items() if route == POLL]
    stage = declare(callbacks.send, provider=providers[wanted], remote=remote, **settings)
    if "lookup" in urls:
        stage.lookup(callbacks.look_up)
    return stage
