"""Turning a dict of the setting into a dataclass, with errors that name the key."""

import difflib
import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import fields
from datetime import timedelta
from functools import cache
from typing import Any, TypeVar

from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.core.signals import setting_changed
from django.dispatch import receiver

from reconcile.core.quantities import FOR_EVER, is_too_large

Section = TypeVar("Section")

sections: dict[str, Any] = {}  # The function that gives each section, by the section's name.


def section(
    name: str, shape: type[Section], leave_out: Callable[[], Collection[str]] = tuple
) -> Callable[[], Section]:
    """A function that reads the section once. `leave_out` gives keys that are allowed, but no fields."""
    sections[name] = cache(lambda: _build(shape, name, leave_out()))
    return sections[name]


def keys(shape: type[Section]) -> Callable[[], Section]:
    """Likewise for some keys of `RECONCILE` itself. It passes over all the others."""
    own = {option.name.upper() for option in fields(shape)}  # type: ignore[arg-type]
    sections[shape.__name__] = cache(lambda: _build(shape, "", given("").keys() - own))
    return sections[shape.__name__]


def given(name: str) -> Mapping[str, Any]:
    """`RECONCILE[name]` as the host wrote it, or `RECONCILE` itself where the name is empty."""
    found = given("").get(name, {}) if name else getattr(settings, "RECONCILE", {})
    if not isinstance(found, Mapping):
        raise ImproperlyConfigured(f"{_place(name)} must be a dict, not {type(found).__name__}.")
    return found


def _place(name: str) -> str:
    return f'RECONCILE["{name}"]' if name else "RECONCILE"


def _build(shape: Any, name: str, leave_out: Collection[str]) -> Any:
    options, where = {option.name.upper(): option for option in fields(shape)}, _place(name)
    values = {}
    for key in (key for key in given(name) if key not in leave_out):
        if key not in options:
            near = difflib.get_close_matches(str(key).upper(), [*options, *leave_out], n=1)
            hint = f" Did you mean {near[0]!r}?" if near else ""
            raise ImproperlyConfigured(f"{where} has no option {key!r}.{hint}")
        option = options[key]
        values[option.name] = value = _typed(given(name)[key], option.type, f'{where}["{key}"]')
        may_be_zero = option.name in getattr(shape, "may_be_zero", ())
        if option.type in (int, float) and (value < 0 or not (value or may_be_zero)):
            raise ImproperlyConfigured(
                f"{where}: {key} must {'not be negative' if may_be_zero else 'be more than 0'}."
            )
    try:
        return shape(**values)
    except ValueError as error:
        raise ImproperlyConfigured(f"{where}: {error}") from None


def _typed(value: Any, kind: Any, where: str) -> Any:
    is_duration = kind in (float, float | None)
    if is_duration and isinstance(value, timedelta):
        value = value.total_seconds()
    if is_too_large(value) or (isinstance(value, float) and math.isnan(value)):
        raise ImproperlyConfigured(f"{where} is too large, or is not a number.")
    if is_duration and isinstance(value, int | float):
        return min(value, FOR_EVER)
    if kind in (int, float, str, bool) and not isinstance(value, kind):
        raise ImproperlyConfigured(f"{where} must be {kind.__name__}, not {type(value).__name__}.")
    return value


@receiver(setting_changed)
def _forget(setting: str, **_: Any) -> None:
    if setting == "RECONCILE":
        for read in sections.values():
            read.cache_clear()
