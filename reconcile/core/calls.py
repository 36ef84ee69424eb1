"""What the functions of a stage are given."""

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from reconcile.core.attempt_logs import RequestLog
from reconcile.core.reasons import _
from reconcile.errors import DefinitionError, NoSuchStage

if TYPE_CHECKING:
    from reconcile.core.definitions import Account
    from reconcile.providers.http.async_client import AsyncClient
    from reconcile.providers.http.client import Client


Value = TypeVar("Value")


class ByStage(dict[str, Value]):
    """Work in flight keeps the stages that it began with, so newer code may ask for one that it lacks."""

    def __missing__(self, name: str) -> Value:
        raise NoSuchStage(
            _(
                "This operation was started without a stage named %(name)s. If that stage is new, "
                "let the code that reads it do without it, with call.results.get().",
                name=repr(name),
            )
        )


class CallLimits(Protocol):
    """The engine's side of a call to a provider."""

    @property
    def account(self) -> "Account": ...
    def client(self) -> Any: ...
    def permit(self) -> Any: ...
    def time_left(self) -> float: ...


@dataclass(kw_only=True, repr=False)
class Work:
    operation: str
    operation_id: int
    tenant: str
    key: str
    version: int
    input: Any
    stage: str
    reference: str
    provider_ref: str = ""
    account_id: str = ""  # Of the account at its provider.
    references: dict[str, str] = field(default_factory=dict)  # Of every stage, by name.
    results: dict[str, dict[str, Any]] = field(default_factory=dict)  # The `details` of each stage so far.

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.operation}#{self.operation_id} {self.stage}>"


@dataclass(kw_only=True, repr=False)
class Call(Work):
    """One run of a stage or of its lookup."""

    attempt: int = 0
    redo: bool = False
    started_at: float = 0  # Nothing was sent for this operation before then. 0 if that is not known.
    line: CallLimits | None = None

    @property
    def http(self) -> "Client":
        """httpx with the provider's address, credentials, timeouts and limits. It raises on all but 2xx."""
        return self._limits().client()

    @property
    def account(self) -> "Account":
        """The account that this call goes to, with whatever it takes from its provider."""
        return self._limits().account

    def permit(self) -> RequestLog:
        """Call this before each request that you make with an SDK, so that limits and the lease hold.

        It returns the request's entry in the attempt's log, which you may fill in. That decides nothing.
        """
        return self._limits().permit()

    @property
    def time_left(self) -> float:
        """Seconds until the deadline of this attempt."""
        return self._limits().time_left()

    def asking_for(self, reference: str) -> "Call":
        """The same lookup, by this reference alone."""
        results = ByStage({**self.results, self.stage: {}})
        return replace(self, reference=reference, provider_ref="", results=results)

    def _limits(self) -> CallLimits:
        if self.line is None:
            raise DefinitionError(
                f"Stage {self.stage!r} is local and runs inside a transaction, so it cannot call out. "
                "Give it a provider."
            )
        return self.line


class AsyncCall(Call):
    """For the annotation of an async function, in which `http` is an async client and `permit` is awaited."""

    if TYPE_CHECKING:

        @property
        def http(self) -> "AsyncClient": ...  # type: ignore[override]

        async def permit(self) -> RequestLog: ...  # type: ignore[override]


@dataclass(kw_only=True, repr=False)
class Change(Work):
    """A stage's new state, for `on_change`. `previous` is the last state that the function was told of."""

    state: str
    previous: str
    concern: str = ""
    withdrawn: bool = False  # Evidence was withdrawn, so `previous` may never have been true.
