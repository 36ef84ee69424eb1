"""The keys that a TOML declaration may have, and what each takes."""

import difflib
import os
import re
from typing import Annotated, Any, TypeVar
from urllib.parse import urlsplit

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, PlainValidator, ValidationError

from reconcile.errors import DefinitionError
from reconcile.remote.callbacks import POLL

_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86_400}
_EXPECTED = {  # By the type of pydantic's error.
    "string_type": "text in quotes",
    "int_type": "a whole number",
    "float_type": "a number",
    "bool_type": "true or false",
}


def _seconds(value: Any) -> float:
    if isinstance(value, str) and (match := re.fullmatch(r"(\d+(?:\.\d+)?) ?(ms|s|m|h|d)", value)):
        return float(match[1]) * _SECONDS[match[2]]
    if type(value) not in (int, float):
        raise ValueError('must be seconds, or text such as "30s", "5m", "24h" or "7d".')
    return value


def _variable_name(text: str) -> str:
    if not re.fullmatch(r"[A-Z_][A-Z0-9_]*", text):
        raise ValueError("must be the name of an environment variable in capitals, never the secret.")
    return text


def _with_variables(text: str) -> str:
    try:
        return re.sub(r"\$\{(\w+)\}", lambda match: os.environ[match[1]], text)
    except KeyError as error:
        raise ValueError(f"uses the environment variable {error.args[0]}, which is not set.") from None


def _poll_or_url(text: str) -> str:
    return text if text == POLL else _url(text, f'"{POLL}", or a URL')


def _url(text: str, expected: str = "a URL") -> str:
    try:
        parts = urlsplit(text)
        is_url = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_url = False
    if not is_url or re.search(r"\s", text):
        raise ValueError(f"must be {expected} that begins with https:// or http://.")
    if "@" in parts.netloc:
        raise ValueError("must not hold a user name or password. Callbacks are signed instead.")
    return text


T = TypeVar("T")
OneOrMore = Annotated[list[T], BeforeValidator(lambda value: value if isinstance(value, list) else [value])]
OrFalse = Annotated[T | None, BeforeValidator(lambda value: None if value is False else value)]
Duration = Annotated[float, PlainValidator(_seconds)]
Expanded = Annotated[str, AfterValidator(_with_variables)]
Route = Annotated[Expanded, AfterValidator(_poll_or_url)]


class Table(BaseModel, extra="forbid", strict=True):
    """A key that is left out is not passed on, so it keeps the default that it has in Python."""

    @classmethod
    def read(cls, table: Any) -> dict[str, Any]:
        try:
            checked = cls.model_validate(table)
        except ValidationError as error:
            # A misspelt key is also a missing one, and the spelling is the more useful to hear of.
            fault = min(error.errors(), key=lambda fault: fault["type"] == "missing")
            raise DefinitionError(cls._explain(fault)) from None
        return {key: getattr(checked, key) for key in table}

    @classmethod
    def _explain(cls, fault: Any) -> str:
        """The value is never quoted, since it may be a secret."""
        if not fault["loc"]:
            return "must be a table."
        key, keys = fault["loc"][0], cls.model_fields
        match fault["type"]:
            case "extra_forbidden":
                near = difflib.get_close_matches(key, keys, n=1)
                hint = f"Did you mean {near[0]!r}?" if near else f"Its keys are: {', '.join(sorted(keys))}."
                return f"has no key {key!r}. {hint}"
            case "missing" | "too_short":
                return f"needs {key}: {keys[key].description}."
            case "value_error":
                return f"{key} {fault['ctx']['error']}"
        return f"{key} must be {_EXPECTED.get(fault['type'], 'a table')}."


class File(Table):
    providers: dict[str, Any] | None = None
    operations: dict[str, Any] | None = None


class ProviderTable(Table):
    dedupes_for: OrFalse[Duration] = Field(
        description='how long the provider honours a repeated key, such as "24h", or false if it does not'
    )
    lookup_lag: OrFalse[Duration] = None
    retention: OrFalse[Duration] = None
    settles_within: OrFalse[Duration] = None
    errors_stay_open: bool | None = None
    failures_are_final: bool | None = None
    connect_timeout: Duration | None = None
    deadline: Duration | None = None
    attempts: int | None = None
    backoff: Duration | None = None
    max_backoff: Duration | None = None
    max_retry_after: Duration | None = None
    lookup_after: OneOrMore[Duration] | None = None
    rate: Expanded | None = None
    reserve: float | None = None
    concurrency: int | None = None
    trip_after: OrFalse[int] = None
    cooldown: Duration | None = None
    account: Expanded | None = None
    accounts: str | None = None
    dashboard: Expanded | None = None
    live: bool | None = None
    webhook: dict[str, Any] | None = None


class WebhookTable(Table):
    """The keys from `reference` on are those of `Fields`."""

    secret_env: Annotated[str, AfterValidator(_variable_name)] = Field(
        description="the name of the environment variable that holds the provider's signing secret"
    )
    event_types: OneOrMore[str] = Field(
        min_length=1, description='patterns for the events that are about its stages, such as "transfer.*"'
    )
    signature_header: str | None = None
    event_item: str | None = None
    reference: str | None = None
    id: str | None = None
    status: str | None = None
    done: OneOrMore[Any] | None = None
    accepted: OneOrMore[Any] | None = None
    failed: OneOrMore[Any] | None = None
    amount: str | None = None
    currency: str | None = None
    major_units: bool | None = None
    account: str | None = None
    tenant: str | None = None
    live: str | None = None


class OAuthTable(Table):
    token_url: Annotated[Expanded, AfterValidator(_url)] = Field(description="the address that gives tokens")
    client_id: Expanded = Field(description="the client's id")
    client_secret_env: Annotated[str, AfterValidator(_variable_name)] = Field(
        description="the name of the environment variable that holds the client's secret"
    )
    scope: str | None = None
    audience: Expanded | None = None


class OperationTable(Table):
    stages: dict[str, Any] = Field(
        min_length=1, description="at least one [operations.NAME.stages.NAME] table"
    )
    team: str | None = None
    lane: str | None = None
    subject: str | None = None
    runbook: str | None = None
    version: int | None = None
    reads: OneOrMore[int] | None = None
    max_calls: int | None = None
    masked: OneOrMore[str] | None = None
    amendable: OneOrMore[str] | None = None
    samples: OneOrMore[dict[str, Any]] | None = None
    expires_after: Duration | None = None
    secret_env: Annotated[str, AfterValidator(_variable_name)] | None = None
    oauth: dict[str, Any] | None = None


class StageTable(Table):
    provider: str = Field(description="the name of one of this file's [providers.NAME] tables")
    lookup: OrFalse[Route] = Field(
        description=f'a callback URL, "{POLL}", or false if the provider cannot be asked'
    )
    send: Route | None = None
    redo: Route | None = None
    after: OneOrMore[str] | None = None
    description: str | None = None
    amount: str | None = None
    currency: str | None = None
    recipient: str | None = None
    replaceable: bool | None = None
    may_stay: bool | None = None
    undo: dict[str, Any] | None = None
    attempts: int | None = None
    deadline: Duration | None = None
    settles_within: Duration | None = None


class ChildrenTable(Table):
    children: str = Field(description="the name of one of this file's operations")
    each: str = Field(
        description='where the list of inputs is, such as "input.parcels" or "results.pack.parcels"'
    )
    after: OneOrMore[str] | None = None
    description: str | None = None
    limit: int | None = None
    deadline: Duration | None = None


class UndoTable(Table):
    lookup: OrFalse[Route] = Field(description=StageTable.model_fields["lookup"].description)
    provider: str | None = None
    send: Route | None = None
    redo: Route | None = None
    description: str | None = None
    same_amount: bool | None = None
    attempts: int | None = None
    deadline: Duration | None = None
    settles_within: Duration | None = None
