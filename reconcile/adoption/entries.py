"""One piece of work as a file describes it, and the choices that a person makes about the file."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from reconcile.core import registry
from reconcile.core.definitions import OperationDefinition
from reconcile.remote import declarations
from reconcile.tabular import Options, Unreadable
from reconcile.tabular.problems import Notes, quoted


@dataclass
class Entry:
    row: int
    definition: OperationDefinition
    key: Any
    tenant: Any
    input: Any
    references: Any
    started_at: datetime | None
    accounts: Any = None


@dataclass
class Choices:
    operation: str = ""
    tenant: str = ""
    columns: dict[str, str] = field(default_factory=dict)  # What a heading stands for. "" ignores it.
    reading: Options = field(default_factory=Options)
    notes: Notes = field(default_factory=Notes)

    def definition(self, named: Any) -> OperationDefinition:
        name = self._agreed("operation", self.operation, named)
        if not name:
            cause = "No operation is named. Give one here, or for the whole file."
            raise Unreadable(cause, option="operation")
        definition = registry.latest(str(name))
        if definition is None or definition.internal:
            declared = ", ".join(declarations.host_operations()) or "none"
            raise Unreadable(f"No operation is named {quoted(str(name))}. Declared: {declared}.")
        return definition

    def tenant_of(self, named: Any) -> Any:
        return self._agreed("tenant", self.tenant, named)

    @staticmethod
    def _agreed(what: str, chosen: str, named: Any) -> Any:
        if named in (None, ""):
            return chosen
        if chosen and str(named) != chosen:
            raise Unreadable(f"The {what} is {quoted(str(named))}, and --{what} says {quoted(chosen)}.")
        return named


def only_external_stage(definition: OperationDefinition) -> str:
    """The stage that a bare `reference` belongs to."""
    names = [name for name, stage in definition.stages.items() if stage.provider] or list(definition.stages)
    if len(names) != 1:
        raise Unreadable(f"Say which stage the reference belongs to: one of {', '.join(names)}.")
    return names[0]
