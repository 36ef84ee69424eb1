"""What a project declares: providers, operations and their stages. Plain Python, no database."""

from reconcile.core.definitions.accounts import Account
from reconcile.core.definitions.operations import OperationDefinition
from reconcile.core.definitions.providers import Provider
from reconcile.core.definitions.stages import StageDefinition

__all__ = ["Account", "OperationDefinition", "Provider", "StageDefinition"]
