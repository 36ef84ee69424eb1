"""What an operation's `samples` may hold beside plain inputs, and reading them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from reconcile.core.definitions import OperationDefinition


@dataclass(frozen=True)
class Sample:
    """An input that needs a tenant, or a key that your own rows name. Such a key must be new each time."""

    input: Any = None
    key: Any = None
    tenant: Any = None


@dataclass(frozen=True)
class Limit:
    """A cap on size. Each function asks for work as your own code does, and `over` must raise."""

    description: str
    largest: Callable[[], object]
    over: Callable[[], object]
    memory_mb: float = 100  # How much a worker may grow by.


def _declared(operation: OperationDefinition) -> list[Any]:
    """A function is called each time, so that its rows are new."""
    found = operation.samples() if callable(operation.samples) else operation.samples
    items = [found] if isinstance(found, Mapping | Sample) else list(found or ())
    if not callable(operation.samples):
        operation.samples = items  # An iterator can be read only once.
    return items


def samples_of(operation: OperationDefinition) -> list[Sample]:
    items = [item for item in _declared(operation) if not isinstance(item, Limit)]
    return [item if isinstance(item, Sample) else Sample(item) for item in items]


def limits_of(operation: OperationDefinition) -> list[Limit]:
    return [item for item in _declared(operation) if isinstance(item, Limit)]
