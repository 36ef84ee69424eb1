"""`RECONCILE["STATEMENTS"]`."""

from dataclasses import dataclass, fields

from reconcile import conf


@dataclass(frozen=True)
class Settings:
    max_bytes: int = 512 * 2**20
    max_rows: int = 2_000_000
    max_unpacked_bytes: int = 256 * 2**20
    queue_above_bytes: int = 256 * 2**10
    edge: float = 3600.0
    deadline: float = 900.0
    keep_for: float = 90 * 86400.0

    def __post_init__(self) -> None:
        for each in fields(self):
            if getattr(self, each.name) < 0:
                raise ValueError(f"{each.name.upper()} must not be negative.")
        if not self.deadline:
            raise ValueError("DEADLINE must be more than 0.")
        if not self.keep_for <= 36_500 * 86400:
            raise ValueError("KEEP_FOR must be at most 100 years.")


def settings() -> Settings:
    return conf.section("STATEMENTS", Settings)
