"""The `RECONCILE` setting."""

import difflib
import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields
from datetime import timedelta
from functools import cache
from typing import Any, TypeVar

from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.core.signals import setting_changed

from reconcile.core.quantities import FOR_EVER, Rate, is_too_large

Section = TypeVar("Section")

# Each is a dict of its own, read by the part of the product that it is named after.
SECTIONS = (
    "ALERTS",
    "API",
    "APPROVALS",
    "CASES",
    "CONSOLE",
    "METRICS",
    "RETENTION",
    "STATEMENTS",
    "WEBHOOKS",
)

OTHER_ENVIRONMENTS = (
    "staging",
    "development",
    "dev",
    "testing",
    "test",
    "demo",
    "local",
    "ci",
    "qa",
    "uat",
    "preview",
    "sandbox",
)
_NOT_PRODUCTION = re.compile(rf"({'|'.join(OTHER_ENVIRONMENTS)})([^a-z].*)?", re.IGNORECASE)


@dataclass(frozen=True)
class Options:
    environment: str = "production"
    namespace: str = ""
    base_url: str = ""
    threads: int = 32
    bulk_threads: int = 16
    bulk_rate: str | None = "100/s"
    lease_grace: float = 5.0
    poll_interval: float = 3.0
    sweep_interval: float = 15.0
    no_worker_after: float = 120.0
    listen: bool = True
    max_input_bytes: int = 65_536
    max_input_depth: int = 16
    max_batch: int = 1_000_000
    max_queue_depth: int = 1_000_000
    max_run_time: float = 3600.0

    def __post_init__(self) -> None:
        for each in fields(self):
            if each.type in (int, float) and getattr(self, each.name) <= 0:
                raise ValueError(f"{each.name.upper()} must be more than 0.")
        # Guessing either way is unsafe: one switches the approvals off, and the other lets a copy send.
        if not self.production and not _NOT_PRODUCTION.fullmatch(self.environment):
            raise ValueError(
                f'ENVIRONMENT must be "production", or begin with one of: {", ".join(OTHER_ENVIRONMENTS)}. '
                f"{self.environment!r} could be either. Use NAMESPACE to tell two productions apart."
            )
        if self.bulk_rate is not None:
            Rate.parse(self.bulk_rate, "BULK_RATE")

    @property
    def production(self) -> bool:
        return self.environment.strip().lower() in ("production", "prod")


@cache
def options() -> Options:
    given = _given()
    return _build(Options, {key: given[key] for key in given if key not in SECTIONS}, "RECONCILE", SECTIONS)


def section(name: str, shape: type[Section]) -> Section:
    """`RECONCILE[name]` as the dataclass `shape`, whose fields are its keys in lower case."""
    if name not in _sections:
        where = f'RECONCILE["{name}"]'
        _sections[name] = _build(shape, _mapping(_given().get(name, {}), where), where)
    return _sections[name]


_sections: dict[str, Any] = {}


def _given() -> Mapping[str, Any]:
    return _mapping(getattr(settings, "RECONCILE", {}), "RECONCILE")


def _mapping(given: Any, where: str) -> Mapping[str, Any]:
    if not isinstance(given, Mapping):
        raise ImproperlyConfigured(f"{where} must be a dict, not {type(given).__name__}.")
    return given


def _build(shape: Any, given: Mapping[str, Any], where: str, also: Iterable[str] = ()) -> Any:
    known = {each.name.upper(): each for each in fields(shape)}
    values = {}
    for key, value in given.items():
        if key not in known:
            near = difflib.get_close_matches(str(key).upper(), [*known, *also], n=1)
            hint = f" Did you mean {near[0]!r}?" if near else ""
            raise ImproperlyConfigured(f"{where} has no option {key!r}.{hint}")
        kind = known[key].type
        if kind in (float, float | None) and isinstance(value, timedelta):
            value = value.total_seconds()
        if is_too_large(value) or (isinstance(value, float) and math.isnan(value)):
            raise ImproperlyConfigured(f'{where}["{key}"] is too large, or is not a number.')
        if kind in (float, float | None) and isinstance(value, int | float):
            value = min(value, FOR_EVER)
        allowed: Any = (int, float) if kind is float else kind
        if kind in (int, float, str, bool) and not isinstance(value, allowed):
            raise ImproperlyConfigured(
                f'{where}["{key}"] must be {kind.__name__}, not {type(value).__name__}.'
            )
        values[known[key].name] = value
    try:
        return shape(**values)
    except ValueError as error:
        raise ImproperlyConfigured(f"{where}: {error}") from None


def _forget(setting: str, **_: Any) -> None:
    if setting == "RECONCILE":
        options.cache_clear()
        _sections.clear()


setting_changed.connect(_forget)
