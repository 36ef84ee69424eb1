"""A rule that the database itself keeps. List them in a model's `guards` attribute."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Guard:
    """Refuses `action` on a row of `table`, unless the SQL condition `unless` holds."""

    table: str
    action: str
    message: str
    unless: str = "FALSE"

    @property
    def name(self) -> str:
        return f"{self.table}_guard_{self.action.lower()}"
