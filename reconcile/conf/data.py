"""The FAILOVER, RETENTION and STATEMENTS sections of the `RECONCILE` setting."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from typing import Any

DAY = 86_400


@dataclass(frozen=True)
class Failover:
    loses_no_commit: bool = False
    confirm_cautiously: bool = False
    look_first_for: float = 3600.0

    def __post_init__(self) -> None:
        if self.look_first_for > 365 * DAY:
            raise ValueError("LOOK_FIRST_FOR must be at most a year.")

    @property
    def is_automatic(self) -> bool:
        return self.loses_no_commit or self.confirm_cautiously


@dataclass(frozen=True)
class Retention:
    """Seconds since an operation settled or an event or a message arrived. None is never."""

    erase_after: float | None = None
    purge_after: float | None = None
    webhooks_after: float | None = 90 * DAY
    messages_after: float | None = 90 * DAY

    def __post_init__(self) -> None:
        for option in fields(self):
            age = getattr(self, option.name)
            # Erasing cannot be undone, and 30 is far more likely to mean days than seconds.
            if age is not None and not (isinstance(age, int | float) and 3600 <= age <= 36_500 * DAY):
                raise ValueError(
                    f"{option.name.upper()} must be None, or a duration from an hour to 100 years."
                )
        if self.erase_after and self.purge_after and self.purge_after < self.erase_after:
            raise ValueError("PURGE_AFTER must not be shorter than ERASE_AFTER.")


@dataclass(frozen=True)
class Statements:
    max_bytes: int = 512 * 2**20
    max_rows: int = 2_000_000
    max_unpacked_bytes: int = 256 * 2**20
    queue_above_bytes: int = 256 * 2**10
    edge: float = 3600.0
    deadline: float = 900.0
    keep_for: float = 90.0 * DAY
    fetch_days: int = 7
    fetch_after: float = 2 * 3600.0
    layouts: Sequence[Any] = field(default_factory=list)

    may_be_zero = (
        "max_bytes",
        "max_rows",
        "max_unpacked_bytes",
        "queue_above_bytes",
        "edge",
        "keep_for",
        "fetch_days",
        "fetch_after",
    )

    def __post_init__(self) -> None:
        if self.keep_for > 36_500 * DAY:
            raise ValueError("KEEP_FOR must be at most 100 years.")
        if not isinstance(self.layouts, list | tuple) or not all(
            hasattr(each, "fits") for each in self.layouts
        ):
            raise ValueError("LAYOUTS must be a list of reconcile.tabular.Layout.")
