from collections.abc import Callable, Iterable, Mapping
from functools import wraps
from inspect import isgeneratorfunction
from typing import Any

from reconcile.core import registry
from reconcile.core.definitions.names import checked_name
from reconcile.core.definitions.providers import Provider, flag
from reconcile.core.definitions.stages import (
    UNDO,
    Function,
    StageDefinition,
    checked_function,
    checked_step,
    checked_wording,
)
from reconcile.core.quantities import Duration, count, optional_seconds
from reconcile.core.states import WORKER_LANES
from reconcile.errors import DefinitionError

MOST_CHILDREN = 10_000


def _abandon_children(call: Any) -> None:
    """The undo of a stage with children. The worker has let them be undone by the time it calls this."""


def _checked_amendable(given: Iterable[str], subject: str, of: str) -> frozenset[str]:
    paths = [given] if isinstance(given, str) else list(given)
    for path in paths:
        if not isinstance(path, str) or not all(path.split(".")):
            raise DefinitionError(f"{of}amendable takes the names of input fields, not {path!r}.")
        if f"{subject}.".startswith(f"{path}."):
            raise DefinitionError(f"{of}{path!r} holds the subject, so it cannot be amendable.")
    return frozenset(paths)


class OperationDefinition:
    """A kind of work, made of stages that are each judged on their own evidence."""

    longest_name = 60
    is_a_function = False  # Under `at_most_once`.

    def __init__(
        self,
        name: str,
        team: str = "",
        *,
        version: int = 1,
        reads: Iterable[int] = (),
        lane: str = "interactive",
        subject: str = "",
        masked: Iterable[str] = (),
        amendable: Iterable[str] = (),
        expires_after: Duration | None = None,
        max_calls: int = 1000,
        runbook: str = "",
        samples: Iterable[Any] | Callable[[], Iterable[Any]] = (),
        internal: bool = False,
        urgent: bool = False,
    ) -> None:
        self.name = checked_name(name, "An operation", self.longest_name)
        of = f"Operation {name!r}: "
        if lane not in WORKER_LANES:
            raise DefinitionError(f'{of}lane is "interactive" or "bulk", not {lane!r}.')
        self.team = team
        self.version = count(version, f"{of}version")
        self.versions = sorted({version, *(count(read, f"{of}each of reads") for read in reads)})
        self.lane = lane
        self.subject = subject
        self.masked = frozenset([masked] if isinstance(masked, str) else masked)
        self.amendable = _checked_amendable(amendable, subject, of)
        self.expires_after = optional_seconds(expires_after, f"{of}expires_after", positive=True)
        self.max_calls = count(max_calls, f"{of}max_calls")
        self.runbook = runbook
        self.samples = samples
        self.internal = internal  # It is Reconcile's own, so lists, the API and drills leave it out.
        self.urgent = urgent  # It is an alert: no pause or full lane holds it, and it raises no other alert.
        self.stages: dict[str, StageDefinition] = {}
        self.undos: dict[
            str, StageDefinition
        ] = {}  # They are not in `stages`, since work begins without them.
        self.is_child = False
        self.still_wanted_function: Callable[..., Any] | None = None
        self.checks: list[Callable[[], Iterable[str]]] = []
        for number in self.versions:
            if (name, number) in registry.operations:
                raise DefinitionError(
                    f"{of}version {number} is declared twice. Rename one, or raise its version."
                )
        registry.operations.update({(name, number): self for number in self.versions})

    def __repr__(self) -> str:
        return f"<Operation {self.name} v{self.version}>"

    def stage(
        self,
        function: Callable[..., Any] | None = None,
        /,
        *,
        provider: Provider | None = None,
        after: Iterable[StageDefinition | str] | StageDefinition | str = (),
        name: str = "",
        description: str = "",
        wording: Mapping[str, str] | None = None,
        amount: str = "",
        currency: str = "",
        recipient: str = "",
        replaceable: bool = False,
        may_stay: bool = False,
        refund: bool | None = None,
        direction: str = "",
        attempts: int | None = None,
        deadline: Duration | None = None,
        settles_within: Duration | None = None,
        atomic: bool = True,
        remote: Iterable[str] = (),
        stored_provider: str = "",
    ) -> Any:
        """Declare a stage. Without a provider it is local, and runs in the transaction that records it.

        With `atomic=False` a local stage runs outside any transaction, and must be safe to run again.
        `stored_provider` is for Reconcile's own such stages: it is the provider's name in their rows.
        """

        def declare(send: Callable[..., Any]) -> StageDefinition:
            stage_name = checked_name(name or getattr(send, "__name__", ""), "A stage")
            of = f"Stage {stage_name!r} of {self.name!r}"
            if stage_name in self.stages or stage_name in self.undos:
                raise DefinitionError(f"{of} is declared twice.")
            if provider is not None and not isinstance(provider, Provider):
                raise DefinitionError(f"{of}: provider must be a Provider, not {provider!r}.")
            if not flag(atomic, f"{of}: atomic") and provider is not None:
                raise DefinitionError(
                    f"{of}: atomic=False is for local work that is safe to repeat. "
                    "A stage with a provider already runs outside a transaction, so leave atomic out."
                )
            if stored_provider and (atomic or not self.internal):
                raise DefinitionError(f"{of}: stored_provider is for Reconcile's own stages. Use provider.")
            if bool(amount) != bool(currency):
                raise DefinitionError(f"{of}: name the input fields of both amount and currency, or neither.")
            if direction not in ("", "in", "out"):
                raise DefinitionError(f'{of}: direction is "in" or "out", not {direction!r}.')
            stage = StageDefinition(
                operation=self,
                name=stage_name,
                send=checked_step(send, of, provider),
                provider=provider,
                atomic=atomic and provider is None,
                stored_provider=stored_provider,
                after=self._earlier(after, of),
                description=description,
                wording=checked_wording(wording, of),
                amount=amount,
                currency=currency,
                recipient=recipient,
                replaceable=replaceable,
                may_stay=flag(may_stay, f"{of}: may_stay"),
                refund=refund,
                direction=direction,
                attempts=None if attempts is None else count(attempts, f"{of}: attempts"),
                deadline=optional_seconds(deadline, f"{of}: deadline", positive=True),
                settles_within=optional_seconds(settles_within, f"{of}: settles_within", positive=True),
                remote=frozenset(remote),
            )
            self.stages[stage_name] = stage
            self._register()
            return stage

        return declare if function is None else declare(function)

    def children(
        self,
        child: "OperationDefinition",
        /,
        *,
        after: Iterable[StageDefinition | str] | StageDefinition | str = (),
        name: str = "",
        description: str = "",
        limit: int = MOST_CHILDREN,
        deadline: Duration | None = None,
    ) -> Callable[[Callable[..., Any]], StageDefinition]:
        """Declare a stage that starts a `child` for each `{"key", "input"}` that its function returns.

        It is done when every child is.
        """
        of = f"The children of {self.name!r}"
        if not isinstance(child, OperationDefinition):
            raise DefinitionError(f"{of} must be another Operation, not {child!r}.")
        if child is self or self in child.descendants:
            raise DefinitionError(f"{of} cannot be {child.name!r}, which would make it its own descendant.")
        count(limit, f"{of}: limit")

        def declare(function: Callable[..., Any]) -> StageDefinition:
            send = wraps(function)(lambda call: function(call)) if isgeneratorfunction(function) else function
            checked_function(send, of)
            stage = self.stage(send, after=after, name=name, description=description, deadline=deadline)
            stage.undo(_abandon_children, deadline=deadline)
            stage.child, stage.limit, child.is_child = child, limit, True
            child._register()
            return stage

        return declare

    @property
    def descendants(self) -> list["OperationDefinition"]:
        return [each for stage in self.stages.values() for each in stage.descendants]

    @property
    def generations(self) -> int:
        """How many there are below it."""
        return max((stage.child.generations + 1 for stage in self.stages.values() if stage.child), default=0)

    def declare_undo(
        self, done: StageDefinition, send: Callable[..., Any], same_amount: bool, options: dict[str, Any]
    ) -> StageDefinition:
        """For `StageDefinition.undo`."""
        of = f"The undo of {done.name!r} of {self.name!r}"
        if done.child:
            raise DefinitionError(f"{of} is to abandon its children. Declare undos on {done.child.name!r}.")
        if done.undoes or done.may_stay:
            why = "is an undo itself" if done.undoes else "may stay"
            raise DefinitionError(f"{of} would never run, because that stage {why}.")
        if fixed := options.keys() & {"name", "after", "amount", "currency", "may_stay"}:
            raise DefinitionError(f"{of} takes no {min(fixed)}, which follows from the stage.")
        inherited: dict[str, Any] = {"provider": done.provider, "recipient": done.recipient}
        if done.amount and flag(same_amount, f"{of}: same_amount"):
            inherited |= {"amount": done.amount, "currency": done.currency, "refund": not done.refund}
            inherited["direction"] = {"in": "out", "out": "in"}.get(done.direction, "")
        undo: StageDefinition = self.stage(send, name=UNDO + done.name, after=done, **inherited | options)
        self.undos[undo.name] = done.undo_stage = self.stages.pop(undo.name)
        undo.undoes = done
        self._register()
        return undo

    @property
    def every_stage(self) -> list[StageDefinition]:
        return [*self.stages.values(), *self.undos.values()]

    @property
    def can_undo(self) -> bool:
        """Whether the project has declared an undo for it, or for its children."""
        return any(
            stage.child.can_undo if stage.child else stage.undo_stage for stage in self.stages.values()
        )

    @property
    def final_stages(self) -> list[StageDefinition]:
        """Its own and its descendants' stages whose effect matters, and cannot be undone."""
        stages = [stage for each in (self, *self.descendants) for stage in each.stages.values()]
        return [stage for stage in stages if stage.must_be_undone and not stage.undo_stage]

    @property
    def has_accounts(self) -> bool:
        return any(stage.provider and stage.provider.accounts for stage in self.every_stage)

    def _register(self) -> None:
        for stage in self.every_stage:
            for version in self.versions:
                handler = registry.handler_name(self.name, version, stage.name, stage.provider_name)
                registry.handlers[handler] = stage
                if self.amendable or self.undos or self.is_child or self.has_accounts:
                    registry.handlers[handler + registry.FENCE] = stage

    def _earlier(
        self, after: Iterable[StageDefinition | str] | StageDefinition | str, of: str
    ) -> tuple[str, ...]:
        names = []
        for given in [after] if isinstance(after, StageDefinition | str) else after:
            stage = self.stages.get(given) if isinstance(given, str) else given
            if not isinstance(stage, StageDefinition) or stage.operation is not self or stage.undoes:
                raise DefinitionError(f"{of}: after names {given!r}, which is not an earlier stage of it.")
            names.append(stage.name)
        return tuple(names)

    def still_wanted(self, function: Function) -> Function:
        """Declare a check made just before each external send. A false answer cancels that stage."""
        self.still_wanted_function = checked_function(function, "still_wanted")
        return function

    def check(self, function: Function) -> Function:
        """Declare a read-only check of your own books for `reconcile audit`. It yields what is wrong."""
        self.checks.append(function)
        return function
