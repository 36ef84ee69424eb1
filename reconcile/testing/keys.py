"""The test tools make real calls unless something mocks them, so none of them runs with a live key."""

from collections.abc import Iterable

from reconcile.core.definitions import Provider
from reconcile.errors import Refused


def refuse_live(providers: Iterable[Provider | None]) -> None:
    for provider in providers:
        if provider is not None and provider.live:
            raise Refused(
                f"Provider {provider.name!r} has a live key. The test tools run only with test credentials."
            )
