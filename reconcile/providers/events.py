"""What a provider's `webhook` is given, and what it gives back."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Protocol

from reconcile.errors import ReconcileError
from reconcile.outcomes import Outcome, Unknown


class BadSignature(ReconcileError):
    """The delivery is not provably the provider's, or is stale."""


@dataclass(frozen=True, repr=False)
class Delivery:
    url: str  # As the provider called it, query included.
    headers: Mapping[str, str]  # Names in lower case.
    body: bytes


@dataclass(frozen=True)
class Trouble:
    """News that needs a person and is no state of a stage, such as a dispute. It opens a case."""

    reason: str  # The case's code.
    key: str = ""  # Events with the same reason and key open one case for a stage.
    only_if_done: bool = False  # Until then it is ordinary progress, and the stage is still watched.


UNCLEAR_NEWS = Trouble("unclear_news", only_if_done=True)


@dataclass(frozen=True)
class Event:
    """`id` is the same on every repeat. With no `outcome`, the event says nothing about any stage.

    An outcome of `Unknown` says that there is news, but not what it is, so the stage is looked up.
    """

    id: str
    type: str = ""
    outcome: Outcome | None = None
    reference: str = ""  # Ours. Without it, the outcome's `provider_ref` finds the stage.
    trouble: Trouble | None = None

    def __post_init__(self) -> None:
        if self.id in ("", None):
            raise ReconcileError("An event needs an id, or it would pass for a repeat of another.")


def event_from(event_id: str, kind: str, read: tuple[str, Outcome] | None) -> Event:
    """The event for what a reader made of a payload: our reference and an outcome, or None."""
    reference, outcome = read or ("", None)
    return Event(event_id, kind, outcome, reference, UNCLEAR_NEWS if isinstance(outcome, Unknown) else None)


class Webhook(Protocol):
    def verify(self, delivery: Delivery) -> None:
        """Raise `BadSignature` unless the provider sent it."""

    def events(self, delivery: Delivery) -> Iterable[Event]:
        """Read a verified delivery. It makes no call and no query."""
