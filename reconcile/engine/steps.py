"""A claimed step, and what came of it. Neither touches the database."""

import operator
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Any

from reconcile.core import redaction
from reconcile.core.attempt_logs import AttemptLog
from reconcile.core.calls import Call
from reconcile.core.definitions import Account, StageDefinition
from reconcile.core.definitions.accounts import key_of
from reconcile.core.definitions.stages import is_async
from reconcile.core.states import Step
from reconcile.outcomes import Outcome
from reconcile.providers.http.exchanges import Exchange


@dataclass(eq=False, slots=True)
class ClaimedStep:
    stage_id: int
    step: str
    definition: StageDefinition
    call: Call
    lane: str
    began: float  # On the database's clock.
    lease: float  # When a lookup's lease ends, on that clock. It tells this lookup from a later one.
    slot: float  # In local ticks: when its permit lets it call.
    deadline: float  # In local ticks.
    max_requests: int
    probe: bool = False
    next_reference: str = ""  # A lookup also looks here, where a forgotten redo would have used it.
    failed_references: tuple[
        str, ...
    ] = ()  # And here, where a try failed, and it or another may have succeeded since.
    by_reference: bool = False  # A lookup that is given no provider's id, so it lists every try.
    allowed_keys: tuple[str, ...] | None = None  # In a repeat: the only keys that it may use.
    trace: str = ""
    on_database: Callable[[Callable[[], Any]], Any] = operator.call  # Runs a query needed in mid-call.
    on_begin: Callable[["ClaimedStep"], None] | None = None  # Told when its function is about to run.
    account_id: str | None = None  # The stage's, if its provider has `accounts`.
    address: str = ""  # The stage's, from `Provider.address_of`.
    account_is_failing: bool = False
    may_have_moved: bool = False  # A restore may have forgotten that it followed its tenant to a new account.
    account: Account | None = None  # With its secrets, once the step's thread has asked the host for it.
    secrets: list[str] = field(default_factory=list)

    def hiding_secrets(self) -> AbstractContextManager[object]:
        return redaction.scoped(self.secrets) if self.account_id is not None else nullcontext()

    @property
    def gate_key(self) -> str:
        return key_of(self.definition.provider_name, self.account_id)

    @property
    def asks_elsewhere(self) -> bool:
        """Its account no longer has the address that the stage was sent to."""
        provider = self.definition.provider
        return bool(provider and self.account and provider.address_of(self.account) != self.address)

    @property
    def is_async(self) -> bool:
        return is_async(self.definition.send if self.step == Step.SEND else self.definition.lookup_function)

    @property
    def runs_on_loop(self) -> bool:
        """An async local stage keeps a thread all the same, for its transaction."""
        return self.definition.provider is not None and self.is_async

    @property
    def other_references(self) -> list[str]:
        return [reference for reference in (self.next_reference, *self.failed_references) if reference]


@dataclass(eq=False, slots=True)
class StepResult:
    claimed: ClaimedStep
    outcomes: list[tuple[str, Outcome]] = field(default_factory=list)  # Each under its reference.
    took_ms: int | None = None
    requests: int = 0
    healthy: bool | None = None  # What it says of the provider. None: nothing.
    hold: float = 0  # How long the provider asked everyone to wait.
    free: bool = False  # It was stopped by our own limits, so uses no attempt.
    key_refused: bool = False  # The provider refused our credentials.
    no_account: bool = False  # That, in effect: the tenant has no account that may be used.
    account_now: str | None = (
        None  # No call was made, because the tenant has this account and not the stage's.
    )
    address_now: str | None = None  # No send was made, because the account has this address instead.
    account_is_left: bool = False  # And no other tenant has had the stage's.
    several_writes: bool = False  # A write that may have had an effect was followed by another.
    several_tries: bool = False  # More than one write reached the provider, though some were refused.
    sighted: bool = False  # A write succeeded, and the stage ended in doubt all the same.
    turned_away: bool = False  # A write was answered, and only that answer says that it had no effect.
    keys: set[str] = field(default_factory=set)  # Of its writes, as in `Exchange.key`.
    unwanted: bool = False
    overran: bool = False  # The function is still running, past its deadline.
    recorded: bool = False  # An atomic stage records its own result.
    stopped_here: bool = False  # It was the host's own code that refused it, or that failed before any write.
    unsent_by_declaration: bool = False  # Only `effects_through_call` says that it had no effect.
    log: AttemptLog | None = None  # `worker/debugging.py` makes it from the rest.
    raised: BaseException | None = None
    is_bug: bool = False
    exchanges: Sequence[Exchange] = ()
    traceback: str = ""  # As another service reported it.

    @property
    def operation_id(self) -> int:
        return self.claimed.call.operation_id
