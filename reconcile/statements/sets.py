"""Kept for `plans.py`, which can pass its lists to `__in` as they are."""

from collections.abc import Collection
from typing import Any


def among(values: Collection[Any], cast: str = "") -> list[Any]:
    return list(values)
