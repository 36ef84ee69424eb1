"""The API, CONSOLE, METRICS and WEBHOOKS sections of the `RECONCILE` setting."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from reconcile.core import redaction
from reconcile.core.quantities import Rate


@dataclass(frozen=True)
class Api:
    operations: Any = None
    list_rate: str = "120/m"
    max_body_bytes: int = 262_144
    keep_claims: float = 30 * 86_400

    def __post_init__(self) -> None:
        Rate.parse(self.list_rate, "LIST_RATE")
        self.files()

    def files(self) -> list[Path]:
        """The TOML files that declare operations."""
        given = self.operations
        if given is None:
            given = [path for path in os.environ.get("RECONCILE_OPERATIONS", "").split(os.pathsep) if path]
        paths = given if isinstance(given, list | tuple) else [given]
        if not all(isinstance(path, str | os.PathLike) for path in paths):
            raise ValueError("OPERATIONS must be the path of a TOML file, or a list of paths.")
        return [Path(path) for path in paths]


@dataclass(frozen=True)
class Console:
    search_rate: str = "60/m"
    export_rate: str = "10/m"
    report_rate: str = "120/m"
    sign_in_rate: str = "10/5m"
    page_size: int = 50
    max_rows: int = 10_000
    max_scan: int = 50_000
    max_export_rows: int = 50_000
    refresh_every: int = 15

    def __post_init__(self) -> None:
        for name in ("search_rate", "export_rate", "report_rate", "sign_in_rate"):
            Rate.parse(getattr(self, name), name.upper())


@dataclass(frozen=True)
class Metrics:
    token: str = ""

    def __post_init__(self) -> None:
        if self.token and len(self.token.strip()) < 16:
            raise ValueError("TOKEN must have at least 16 characters.")
        redaction.protect(self.token)


@dataclass(frozen=True)
class Webhooks:
    max_bytes: int = 1_000_000
    match_for: float = 3 * 86_400.0

    may_be_zero = ("match_for",)
