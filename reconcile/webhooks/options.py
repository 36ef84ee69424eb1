from dataclasses import dataclass

from reconcile import conf


@dataclass(frozen=True)
class WebhookOptions:
    max_bytes: int = 1_000_000
    match_for: float = 3 * 86_400.0


def options() -> WebhookOptions:
    return conf.section("WEBHOOKS", WebhookOptions)
