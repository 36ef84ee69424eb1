"""What a provider's `webhook` is given, and what it gives back."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Protocol

from reconcile.errors import ReconcileError
from reconcile.outcomes import Outcome


class BadSignature(ReconcileError):
    """The delivery is not provably the provider's, or is stale."""


@dataclass(frozen=True, repr=False)
class Delivery:
    url: str  # As the provider called it, query included.
    headers: Mapping[str, str]  # Names in lower case.
    body: bytes


@dataclass(frozen=True)
class Event:
    """`id` is the same on every repeat. With no `outcome`, the event says nothing about any stage."""

    id: str
    type: str = ""
    outcome: Outcome | None = None
    reference: str = ""  # Ours. Without it, the outcome's `provider_ref` finds the stage.


class Webhook(Protocol):
    def verify(self, delivery: Delivery) -> None:
        """Raise `BadSignature` unless the provider sent it."""

    def events(self, delivery: Delivery) -> Iterable[Event]:
        """Read a verified delivery. It makes no call and no query."""
