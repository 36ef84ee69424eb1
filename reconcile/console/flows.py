"""What an operation's page shows of its amendments. Operations that have none cost no query."""

from dataclasses import dataclass
from functools import cached_property

from reconcile.access.permissions import User
from reconcile.access.refusals import Refusal
from reconcile.models import OperationRecord
from reconcile.proposals import amending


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

    @cached_property
    def differences(self) -> list[amending.Difference]:
        return amending.differences(self.record) if self.record.amendments else []
