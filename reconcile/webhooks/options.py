from dataclasses import dataclass

from reconcile import conf


@dataclass(frozen=True)
class WebhookOptions:
    max_bytes: int = 1_000_000
    match_for: float = 3 * 86_400.0

    def __post_init__(self) -> None:
        if self.max_bytes <= 0 or self.match_for < 0:
            raise ValueError("MAX_BYTES must be more than 0, and MATCH_FOR must not be negative.")


def options() -> WebhookOptions:
    return conf.section("WEBHOOKS", WebhookOptions)
