"""`RECONCILE["METRICS"]`."""

from dataclasses import dataclass

from reconcile import conf
from reconcile.core import redaction


@dataclass(frozen=True)
class Metrics:
    token: str = ""

    def __post_init__(self) -> None:
        if self.token and len(self.token.strip()) < 16:
            raise ValueError("TOKEN must have at least 16 characters.")
        redaction.protect(self.token)


def options() -> Metrics:
    return conf.section("METRICS", Metrics)
