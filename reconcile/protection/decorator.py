"""Declaring a protected function. It needs no Django set-up, since a queue may import its tasks first."""

import inspect
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial, wraps
from typing import Any, TypeVar, cast

from asgiref.sync import sync_to_async
from django.db import connections

from reconcile.core.definitions import Provider
from reconcile.core.definitions.names import LONGEST_PATH
from reconcile.core.definitions.providers import flag
from reconcile.core.quantities import Duration, seconds
from reconcile.core.redaction import SECRET_NAME
from reconcile.errors import DefinitionError
from reconcile.operation import Operation
from reconcile.protection import body, keys
from reconcile.protection.arguments import Arguments

Function = TypeVar("Function", bound=Callable[..., Any])

STAGE = "run"
_OF_THE_STAGE = ("description", "amount", "currency", "recipient", "refund", "attempts", "deadline")
_OF_THE_OPERATION = ("team", "lane", "subject", "masked", "expires_after", "runbook", "samples")


class _FunctionsOperation(Operation):
    longest_name = LONGEST_PATH
    is_a_function = True


@dataclass(frozen=True)
class Protected:
    function: Callable[..., Any]
    arguments: Arguments
    operation: Operation
    key: keys.Template
    tenant: keys.Template
    wait: float

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        from reconcile.protection.calling import Caller

        values = self.arguments.bind(args, kwargs)
        key, tenant = (
            template(*args, **kwargs) if callable(template) else keys.fill(template, values)
            for template in (self.key, self.tenant)
        )
        run = partial(body.with_given, self.function, args, kwargs)
        return Caller(self.operation, self.arguments, run, self.wait).call(key, tenant, values)


def at_most_once(
    *,
    key: keys.Template,
    provider: Provider,
    lookup: Callable[..., Any] | None = None,
    one_effect: bool = False,
    tenant: keys.Template = "",
    name: str = "",
    wait: Duration = 10,
    rebuild: Mapping[str, Callable[[], Any]] | None = None,
    **options: Any,
) -> Callable[[Function], Function]:
    """Run the function once for each key. A repeat returns the first result, or raises `InDoubt`.

    `one_effect` declares that it does nothing that matters beside one write to the provider.
    `options` are those of an operation and of its stage. The operation is the function's `operation`.
    """

    def decorate(function: Function) -> Function:
        _check(function, provider, lookup, options)
        arguments = Arguments(function, dict(rebuild or {}))
        of, parameters = f"at_most_once on {arguments.path}", arguments.signature.parameters
        if not key:
            raise DefinitionError(f'{of}: key must name the work, as "order-{{order_id}}" does.')
        keys.check(key, parameters, f"{of}: key")
        keys.check(tenant, parameters, f"{of}: tenant")
        if not all(each in parameters and callable(make) for each, make in arguments.rebuild.items()):
            raise DefinitionError(f"{of}: rebuild maps the names of parameters to functions that make them.")
        flag(one_effect, f"{of}: one_effect")
        patience = seconds(wait, f"{of}: wait")

        def chosen(names: tuple[str, ...]) -> dict[str, Any]:
            return {each: options[each] for each in names if each in options}

        path = arguments.path.replace(".<locals>", "")
        operation = _FunctionsOperation(name or path, **chosen(_OF_THE_OPERATION))
        operation.masked |= set(filter(SECRET_NAME.search, parameters))

        @wraps(function)  # So that the audit reads the host's code.
        def send(call: Any) -> Any:
            return body.with_stored(function, arguments, call)

        stage = operation.stage(send, provider=provider, name=STAGE, **chosen(_OF_THE_STAGE))
        stage.hides_calls, stage.one_effect = True, one_effect
        if lookup:
            stage.lookup(wraps(lookup)(lambda call: body.look_up(lookup, call)))
        wrapper = _wrapper(Protected(function, arguments, operation, key, tenant, patience))
        wrapper.operation = operation
        wrapper.__signature__ = arguments.signature  # Celery checks arguments, and ignores `__wrapped__`.
        return cast(Function, wrapper)

    return decorate


def _check(function: Any, provider: Any, lookup: Any, options: Mapping[str, Any]) -> None:
    if not inspect.isfunction(function):
        raise DefinitionError(
            f"at_most_once takes a plain function, not a {type(function).__name__}. "
            "Put it directly above the def, below the queue's decorator, @staticmethod or @classmethod."
        )
    of = f"at_most_once on {function.__qualname__}"
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise DefinitionError(f"{of}: a generator runs only after it has returned. Return a list instead.")
    if not isinstance(provider, Provider):
        raise DefinitionError(f"{of}: provider must be a Provider, not {provider!r}.")
    if lookup is not None and not callable(lookup):
        raise DefinitionError(f"{of}: lookup must be a function, not {lookup!r}.")
    if unknown := options.keys() - {*_OF_THE_STAGE, *_OF_THE_OPERATION}:
        raise DefinitionError(f"{of}: there is no option {min(unknown)!r}.")


def _wrapper(protected: Protected) -> Any:
    @wraps(protected.function)
    def blocking(*args: Any, **kwargs: Any) -> Any:
        return protected(*args, **kwargs)

    def in_own_thread(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        try:
            return protected(*args, **kwargs)
        finally:
            connections.close_all()

    @wraps(protected.function)
    async def awaitable(*args: Any, **kwargs: Any) -> Any:
        # The thread waits while the body runs on this loop. In a shared pool, waiting threads could leave
        # none for the bodies' own use.
        pool = ThreadPoolExecutor(1, "reconcile-call")
        try:
            return await sync_to_async(in_own_thread, thread_sensitive=False, executor=pool)(args, kwargs)
        finally:
            pool.shutdown(wait=False)

    return awaitable if inspect.iscoroutinefunction(protected.function) else blocking
