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
    items = [each for each in _declared(operation) if not isinstance(each, Limit)]
    return [each if isinstance(each, Sample) else Sample(each) for each in items]


def limits_of(operation: OperationDefinition) -> list[Limit]:
    return [each for each in _declared(operation) if isinstance(each, Limit)]
