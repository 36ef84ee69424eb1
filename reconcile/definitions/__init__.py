"""What a project declares: providers, operations and their stages. Plain Python, no database."""

from reconcile.definitions.operations import OperationDefinition
from reconcile.definitions.providers import Provider
from reconcile.definitions.stages import StageDefinition

__all__ = ["OperationDefinition", "Provider", "StageDefinition"]
