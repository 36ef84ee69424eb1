"""The providers and operations that this process knows."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from reconcile.core.definitions import OperationDefinition, Provider, StageDefinition

providers: dict[str, "Provider"] = {}
operations: dict[tuple[str, int], "OperationDefinition"] = {}  # By name and each version that it reads.
handlers: dict[str, "StageDefinition"] = {}
FENCE = "+"  # It ends the second name of a handler. See `engine/fence.py`.
TELLS_OF_A_RESTORE = "reconcile.held"  # The one provider that a restore's hold lets through.


def handler_name(operation: str, version: int, stage: str, provider: str) -> str:
    """Everything that a worker must know to run a stage. It claims no stage whose handler it lacks."""
    return f"{operation}@{version}/{stage}:{provider}"


def latest(name: str) -> "OperationDefinition | None":
    versions = [version for declared, version in operations if declared == name]
    return operations[name, max(versions)] if versions else None


def definitions() -> list["OperationDefinition"]:
    return list(dict.fromkeys(operations.values()))


def hosts_definitions() -> list["OperationDefinition"]:
    return [definition for definition in definitions() if not definition.internal]


def internal_names() -> set[str]:
    return {name for (name, _), definition in operations.items() if definition.internal}


def urgent_names() -> set[str]:
    return {name for (name, _), definition in operations.items() if definition.urgent}


def internal_providers() -> set[str]:
    stored = {stage.stored_provider for stage in handlers.values() if stage.stored_provider}
    return stored | {name for name, provider in providers.items() if provider.internal}


@contextmanager
def scratch() -> Iterator[None]:
    """Forget, on leaving, whatever was declared inside. For tests."""
    saved = dict(providers), dict(operations), dict(handlers)
    try:
        yield
    finally:
        for table in (providers, operations, handlers):
            table.clear()
        providers.update(saved[0])
        operations.update(saved[1])
        handlers.update(saved[2])
