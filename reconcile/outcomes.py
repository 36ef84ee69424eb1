"""What a call, a lookup, a webhook, a statement or a person may report."""

from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any, ClassVar


@dataclass(frozen=True, kw_only=True)
class Outcome:
    """Fields left as None are not compared with the stage. `details` is JSON, kept as evidence."""

    kind: ClassVar[str]

    provider_ref: str | int | None = None
    request_id: str | None = None
    amount: int | None = None
    currency: str | None = None
    tenant: str | None = None
    account: str | None = None
    live: bool | None = None
    details: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Done(Outcome):
    """It happened. Later stages read `details` in `call.results`."""

    kind = "done"


@dataclass(frozen=True)
class Accepted(Outcome):
    """The provider has it, and the final result is open."""

    kind = "accepted"


@dataclass(frozen=True)
class Rejected(Outcome):
    """The provider refused it, or says that what it had taken has since failed."""

    kind = "rejected"
    reason: str


@dataclass(frozen=True)
class Unsendable(Rejected):
    """An adapter refused it without making a request, so this says nothing of any earlier request."""


@dataclass(frozen=True)
class Retry(Outcome):
    """Provably not done, and worth another attempt. If `throttled`, every call to the provider waits."""

    kind = "retry"
    after: float | timedelta | None = None
    reason: str = ""
    throttled: bool = field(default=False, kw_only=True)


@dataclass(frozen=True)
class KeyRefused(Retry):
    """The provider refused our credentials. That is no fault of this work, so it waits for them."""


@dataclass(frozen=True)
class Unknown(Outcome):
    """It may or may not have happened. `status` is the provider's error status, if it sent one."""

    kind = "unknown"
    reason: str = ""
    after: float | timedelta | None = field(default=None, kw_only=True)
    status: int | None = field(default=None, kw_only=True)


@dataclass(frozen=True)
class Queued(Outcome):
    """A watched job is back on its queue. It should begin within so many seconds."""

    kind = "queued"
    within: float


@dataclass(frozen=True)
class Failed(Retry):
    """A watched job raised an error, and was not seen to write anywhere."""

    kind = "failed"


@dataclass(frozen=True)
class Absent(Outcome):
    """A lookup read the provider's whole answer and the effect was not in it."""

    kind = "absent"


@dataclass(frozen=True)
class Mismatch(Outcome):
    """Something is there under our reference, but it is not the right thing."""

    kind = "mismatch"
    reason: str
    expected: dict[str, Any] = field(default_factory=dict, kw_only=True)
    found: dict[str, Any] = field(default_factory=dict, kw_only=True)
