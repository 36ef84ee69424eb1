"""Everything that Reconcile raises on purpose."""


class ReconcileError(Exception):
    """The base of them all. Its text is written for the person who will read it."""


class DefinitionError(ReconcileError, ValueError):
    """An operation or a provider is declared wrongly."""


class InvalidInput(ReconcileError, ValueError):
    """A key, tenant or input cannot be stored as given."""


class LimitExceeded(ReconcileError):
    """A stated limit was passed. `limit` names the option that sets it."""

    def __init__(self, message: str, limit: str = "") -> None:
        super().__init__(message)
        self.limit = limit


class KeyConflict(ReconcileError):
    """The identity is already in use with other input."""


class SubjectInDoubt(ReconcileError):
    """Earlier work on the same subject has an unknown outcome. It is `operation_id`."""

    def __init__(self, message: str, operation_id: int = 0) -> None:
        super().__init__(message)
        self.operation_id = operation_id


class NoSuchStage(ReconcileError, KeyError):
    """A stage asked for the result or reference of one that its operation does not have."""

    __str__ = ReconcileError.__str__  # A KeyError would put its text in quotes.


class InsideTransaction(ReconcileError):
    """An external call was about to be made inside a database transaction."""


class Cancelled(ReconcileError):
    """An async function was cancelled at its deadline."""


class Refused(ReconcileError):
    """The action is not allowed as things stand."""


class Unfinished(ReconcileError):
    """A function under `at_most_once` is not done. Operation `operation_id` has it, in this `state`."""

    def __init__(self, message: str, operation_id: int = 0, state: str = "") -> None:
        super().__init__(message)
        self.operation_id, self.state = operation_id, state


class InDoubt(Unfinished):
    """It may or may not have had its effect."""


class NotDone(Unfinished):
    """It has had no effect that stands. In the state "ready", it will still be run."""
