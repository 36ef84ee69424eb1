"""`RECONCILE["CONSOLE"]`."""

from dataclasses import dataclass

from reconcile import conf
from reconcile.core.quantities import Rate


@dataclass(frozen=True)
class ConsoleOptions:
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
        for name in ("page_size", "max_rows", "max_scan", "max_export_rows", "refresh_every"):
            if getattr(self, name) < 1:
                raise ValueError(f"{name.upper()} must be at least 1.")


def options() -> ConsoleOptions:
    return conf.section("CONSOLE", ConsoleOptions)
