"""`RECONCILE["API"]`."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from reconcile import conf
from reconcile.core.quantities import Rate


@dataclass(frozen=True)
class Options:
    operations: Any = None
    list_rate: str = "120/m"
    max_body_bytes: int = 262_144
    keep_claims: float = 30 * 86_400

    def __post_init__(self) -> None:
        Rate.parse(self.list_rate, "LIST_RATE")
        if self.max_body_bytes <= 0 or self.keep_claims <= 0:
            raise ValueError("MAX_BODY_BYTES and KEEP_CLAIMS must be more than 0.")
        self.files()

    def files(self) -> list[Path]:
        """The TOML files that declare operations."""
        given = self.operations
        if given is None:
            given = [each for each in os.environ.get("RECONCILE_OPERATIONS", "").split(os.pathsep) if each]
        paths = given if isinstance(given, list | tuple) else [given]
        if not all(isinstance(each, str | os.PathLike) for each in paths):
            raise ValueError("OPERATIONS must be the path of a TOML file, or a list of paths.")
        return [Path(each) for each in paths]


def options() -> Options:
    return conf.section("API", Options)
