"""What an operation's page shows of amending and abandoning. Operations that declare neither cost none."""

from dataclasses import dataclass
from functools import cached_property

from reconcile.access.permissions import User
from reconcile.access.refusals import Refusal
from reconcile.models import OperationRecord
from reconcile.proposals import abandoning, amending


@dataclass
class Flow:
    user: User
    record: OperationRecord

    @property
    def is_amendable(self) -> bool:
        return bool(self.record.definition and self.record.definition.amendable)

    @cached_property
    def why_not_amend(self) -> Refusal:
        return amending.why_not_amend(self.user, self.record)

    @property
    def can_undo(self) -> bool:
        return bool(self.record.definition and self.record.definition.can_undo)

    @cached_property
    def why_not_abandon(self) -> Refusal:
        return abandoning.why_not_abandon(self.user, self.record)

    @cached_property
    def differences(self) -> list[amending.Difference]:
        return amending.differences(self.record) if self.record.amendments else []
