from types import SimpleNamespace

import pytest

from reconcile import Absent, Operation, Provider
from reconcile.proposals import approvals
from tests.cases.conftest import approved, run_out, staff  # noqa: F401
from tests.support import outcome_of

QUICK = {
    "lookup_lag": 0,
    "deadline": 2,
    "backoff": 0.05,
    "attempts": 2,
    "lookup_after": [1, 2],
    "trip_after": None,
}
ORDER = {
    "address": {"zip": "00000", "city": "Bonn"},
    "amount": 1000,
    "currency": "EUR",
    "email": "a@example.com",
}
MONEY = {"amount": "amount", "currency": "currency"}


class Shop:
    """Declares stages that post their input to one sandbox account, under their own name."""

    def __init__(self, account, **promises):
        self.account = account
        self.provider = Provider("shop", account.url, **{"dedupes_for": None, **QUICK, **promises})

    def add(self, operation, name, after=(), undo=False, looks_up=True, **options):
        stage = operation.stage(self.send, name=name, provider=self.provider, after=after, **options)
        for made in (stage, stage.undo(self.send)) if undo else (stage,):
            if looks_up:
                made.lookup(self.find)
        return stage

    def send(self, call):
        body = {**call.input, "ref": call.reference, "stage": f"<{call.stage}>", "work": f"<{call.key}>"}
        return outcome_of(call.http.post("/messages", json=body).json())

    def find(self, call):
        found = call.http.get("/messages", params={"ref": call.reference}).json()["messages"]
        return [outcome_of(message) for message in found] or Absent()

    def fault(self, fault, stage, **options):
        self.account.script(fault, match=f"<{stage}>", **options)

    def made(self, stage=None):
        """The provider's ledger, oldest first."""
        found = [
            SimpleNamespace(**{**effect["body"], "stage": effect["body"]["stage"][1:-1]}, id=effect["id"])
            for effect in self.account.effects()
            if effect["status"] != "failed"
        ]
        return [effect for effect in found if stage in (None, effect.stage)]

    def ledger(self):
        return [effect.stage for effect in self.made()]


@pytest.fixture
def shop(new_account, clock):
    return Shop(new_account())


@pytest.fixture
def approve(staff, clock):  # noqa: F811
    def do(proposal):
        approvals.approve(staff.approver, proposal)
        clock.settle(within=60)
        proposal.refresh_from_db()
        return proposal

    return do


def order_of(shop, **options):
    order = Operation("order", **{"amendable": ["address", "amount", "email"], **options})
    shop.add(order, "charge", **MONEY)
    shop.add(order, "label", "charge", recipient="address.zip")
    shop.add(order, "mail", "label")
    return order
