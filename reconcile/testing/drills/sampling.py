"""Reading an operation's `samples`. A function is called each time, so that its rows are new."""

from collections.abc import Mapping
from typing import Any

from reconcile.core.definitions import OperationDefinition
from reconcile.testing.samples import Limit, Sample


def _declared(operation: OperationDefinition) -> list[Any]:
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
