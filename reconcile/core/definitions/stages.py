import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar

from reconcile.core.definitions.providers import Provider
from reconcile.core.situation import Policy
from reconcile.core.states import Concern, State
from reconcile.errors import DefinitionError

if TYPE_CHECKING:
    from reconcile.core.definitions.operations import OperationDefinition

Function = TypeVar("Function", bound=Callable[..., Any])

UNDO = "undo_"  # It begins the name of an undo.
LOCAL_DEADLINE = 30.0
LOCAL_LOOKUP_AFTER = (1.0, 5.0, 30.0)
# Work that is safe to repeat is judged like a call whose key is never forgotten.
FOR_EVER = 100 * 365 * 86_400.0


def is_async(function: Any) -> bool:
    if isinstance(function, StageDefinition):
        return is_async(function.send)
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__)


def checked_function(function: Function, what: str) -> Function:
    if is_async(function):
        raise DefinitionError(
            f"{what} must be a plain function. Only stages, lookups and undos may be async."
        )
    return checked_step(function, what, None)


def checked_step(function: Function, what: str, provider: Provider | None) -> Function:
    if not callable(function):
        raise DefinitionError(f"{what} must be a function, not {function!r}.")
    if inspect.isasyncgenfunction(function) or inspect.isgeneratorfunction(function):
        raise DefinitionError(f"{what} must be a plain function or an async one: a generator would not run.")
    if is_async(function) and provider and provider.transport and not provider.async_transport:
        raise DefinitionError(
            f"{what} is async, so it would go round the transport of {provider.name!r}. "
            "Give that provider an async_transport too."
        )
    return function


def checked_wording(wording: Mapping[str, str] | None, of: str) -> dict[str, str]:
    if not isinstance(wording, Mapping | None):
        raise DefinitionError(f"{of}: wording is a dict of sentences, by state or reason.")
    for name, sentence in (wording or {}).items():
        if name not in (*State, *Concern):
            raise DefinitionError(f"{of}: wording names {name!r}, which is not a state or a case's reason.")
        if not isinstance(sentence, str):
            raise DefinitionError(f"{of}: wording[{name!r}] must be a string. Mark it with gettext_noop.")
    return dict(wording or {})


@dataclass(eq=False, repr=False)
class StageDefinition:
    """One effect of an operation. Calling it calls the function that it was declared with."""

    operation: "OperationDefinition"
    name: str
    send: Callable[..., Any]
    provider: Provider | None = None
    atomic: bool = False  # It runs in the transaction that records it. Never true with a provider.
    stored_provider: str = ""  # See `OperationDefinition.stage`.
    after: tuple[str, ...] = ()
    description: str = ""
    wording: dict[str, str] = field(default_factory=dict)  # The console's sentence for a state or concern.
    amount: str = ""  # `amount`, `currency` and `recipient` each name a field of the input.
    currency: str = ""
    recipient: str = ""
    replaceable: bool = False
    refund: bool | None = None  # Whether it gives money back. See `statements/kinds.py`.
    direction: str = ""  # Whether its money comes "in" or goes "out", if that is declared.
    attempts: int | None = None
    deadline: float | None = None
    settles_within: float | None = None
    remote: frozenset[str] = field(default_factory=frozenset)  # Of "send", "redo" and "lookup".
    hides_calls: bool = False  # Its function was not written as a stage, so may make calls that are not seen.
    one_effect: bool = True  # Its function does nothing that matters beside one write to the provider.
    may_stay: bool = False
    child: "OperationDefinition | None" = None  # Then `send` returns the children to start, up to `limit`.
    limit: int = 0
    undo_stage: "StageDefinition | None" = None
    undoes: "StageDefinition | None" = None
    lookup_function: Callable[..., Any] | None = None
    on_change_function: Callable[..., Any] | None = None

    do_not_call_in_templates = True

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.send(*args, **kwargs)

    def __repr__(self) -> str:
        return f"<Stage {self.operation.name}.{self.name}>"

    def lookup(self, function: Function) -> Function:
        """Declare how to ask whether this stage has happened."""
        if self.lookup_function is not None:
            raise DefinitionError(f"Stage {self.name!r} of {self.operation.name!r} already has a lookup.")
        self.lookup_function = checked_step(function, "A lookup", self.provider)
        self.__dict__.pop("policy", None)
        return function

    def on_change(self, function: Function) -> Function:
        """Declare what keeps your own tables in step. It runs in the transaction that changes the state."""
        self.on_change_function = checked_function(function, "on_change")
        return function

    def undo(
        self, function: Callable[..., Any] | None = None, /, *, same_amount: bool = True, **options: Any
    ) -> Any:
        """Declare the stage that takes this one's effect back, if the operation is abandoned.

        It has this stage's provider and money, unless `options`, which are those of a stage, say otherwise.
        """

        def declare(send: Callable[..., Any]) -> "StageDefinition":
            return self.operation.declare_undo(self, send, same_amount, options)

        return declare if function is None else declare(function)

    @cached_property
    def ancestors(self) -> set[str]:
        """The names of the stages that it comes after, directly or through others."""
        return set(self.after).union(*(self.operation.stages[name].ancestors for name in self.after))

    @property
    def descendants(self) -> list["OperationDefinition"]:
        """The operation that it starts as children, and all that those start."""
        return [self.child, *self.child.descendants] if self.child else []

    @property
    def must_be_undone(self) -> bool:
        """A local stage with no amount only keeps our books, so it may stay unless it has an undo."""
        return self.undo_stage is not None or (bool(self.provider or self.amount) and not self.may_stay)

    @property
    def provider_name(self) -> str:
        return self.provider.name if self.provider else self.stored_provider

    @cached_property
    def policy(self) -> Policy:
        provider = self.provider
        has_lookup = self.lookup_function is not None or "lookup" in self.remote
        if provider is None:
            return Policy(
                dedupes_for=None if self.atomic else FOR_EVER,
                lookup_lag=0,
                deadline=self.deadline or LOCAL_DEADLINE,
                attempts=self.attempts or 5,
                lookup_after=LOCAL_LOOKUP_AFTER,
                has_lookup=has_lookup,
                replaceable=self.replaceable,
            )
        return Policy(
            dedupes_for=None if self.hides_calls else provider.dedupes_for,  # The key may not be sent.
            replays_errors=provider.dedupes_for is not None,
            hides_calls=self.hides_calls,
            one_effect=self.one_effect,
            lookup_lag=provider.lookup_lag,
            retention=provider.retention,
            settles_within=self.settles_within or provider.settles_within,
            errors_stay_open=provider.errors_stay_open,
            failures_are_final=provider.failures_are_final,
            moves_money=bool(self.amount),
            deadline=self.deadline or provider.deadline,
            attempts=self.attempts or provider.attempts,
            backoff=provider.backoff,
            max_backoff=provider.max_backoff,
            lookup_after=provider.lookup_after,
            watched=provider.is_queue,
            has_lookup=has_lookup,
            replaceable=self.replaceable,
        )
