"""Work that is scheduled or amended. These histories have seeds of their own, so they shift no other."""

from collections import defaultdict
from contextlib import suppress

from reconcile import Operation
from reconcile.db import clock
from reconcile.errors import Refused
from reconcile.models import OperationRecord
from reconcile.proposals import proposing
from tests.simulation.people import TEAM
from tests.simulation.work import GIVEN, Orders

FIRST_FLOW = 1_000_000
FIRST_INPUT = {**GIVEN, "address": 0}  # Each correction has a higher address.
AMENDABLE = ["address", "amount"]


class Flows(Orders):
    may_ask_anew = False

    def __init__(self, world):
        self.world, self.random = world, world.random
        self.local, self.adopted, self.keys = set(), set(), ["k"]
        self.run_at = world.clock.now + self.random.choice([0, 0, 0, 0, 20, 300, 5000])
        expires_after = self.random.choice([None] * 7 + [120])
        self.operation = Operation("work", TEAM, amendable=AMENDABLE, expires_after=expires_after)
        self.amending = Amending(world)
        shape = self.random.choice(["a", "ab", "La"])
        for index, name in enumerate(shape):
            self._declare(name, list(shape[:index][-1:]))

    def start(self, key):
        self.operation.start(key, FIRST_INPUT, run_at=clock.as_datetime(self.run_at))

    def twin_of(self, key):
        """Nothing is asked for twice."""

    def choices(self):
        needed = any(stage.concern for stage in self.world.stages)
        return [
            (0.7 + 3 * needed, "amend", self.amending.propose),
            (6 * needed, "hurried amend", self._amend),
        ]

    def _amend(self):
        self.world.hurry("amend", self.amending.propose)

    def marked(self, send):
        if send.at < self.run_at:
            self.world.judge.fail(10, f"{send.stage} was sent {self.run_at - send.at:.0f} s before its time.")
        self.amending.marked(send)

    def leaving(self, visit):
        self.amending.leaving(visit)

    def check(self):
        if self.world.clock.now < self.run_at and not self.world.seen["restore"]:
            for stage in self.world.stages:
                if stage.concern and stage.state in ("ready", "waiting"):
                    self.world.judge.fail(10, f"{stage.name_in_ledger} is {stage.concern} while it waits.")

    check_at_rest = check


def any_record(world):
    return OperationRecord.objects.get(id=world.random.choice(world.stages).operation_id)


class Amending:
    """Invariant 11. That an amendment makes no second effect is left to invariants 1, 7 and 9."""

    def __init__(self, world):
        self.world, self.random = world, world.random
        self.addresses = {}  # By proposal.
        self.sent = defaultdict(list)  # The inputs, by reference.
        self.owed = {}  # By send: the lowest address that it may have.

    def propose(self):
        people, address = self.world.people, len(self.world.story)
        changes = {"address": address} | self.random.choice([{}, {}, {"amount": 100 + address}])
        with suppress(Refused):
            user = self.random.choice(people.users)
            proposal = proposing.propose_amendment(user, any_record(self.world), changes, "It was wrong.")
            self.addresses[proposal.id] = address
            people.open_page(proposal, user, is_fresh=True)

    def marked(self, send):
        taken = (
            "SELECT i.proposal_id FROM reconcile_item i JOIN reconcile_operation o ON o.id = i.operation_id "
        )
        taken += "JOIN reconcile_proposal p ON p.id = i.proposal_id AND p.action = 'amend' "
        taken += "WHERE o.key = ? AND i.stage_name = ? AND i.status = 'recorded'"
        proposals = [row[0] for row in self.world.database.sql(taken, *send.stage)]
        if not self.world.seen["restore"]:  # It gives the ids of proposals out again.
            self.owed[send] = max(self.addresses.get(each, 0) for each in (send.round.proposal, *proposals))

    def leaving(self, visit):
        world, call, name = self.world, visit.call, visit.send.stage
        address, earlier = call.input["address"], self.sent[call.reference]
        if world.seen["restore"]:
            return
        if any(input != call.input for input in earlier):
            world.judge.fail(11, f"{name} was sent with two inputs under one key.")
        earlier.append(call.input)
        if address < self.owed[visit.send]:
            world.judge.fail(11, f"{name} was sent with input that had been corrected.")
        if address:
            world.saw("sent with corrected input")
            approved = [
                self.addresses[proposal]
                for proposal, seen in world.people.seen.items()
                if proposal in self.addresses
                and name in seen.labels
                and set(seen.approved_by) - {seen.proposer}
            ]
            if address not in approved:
                world.judge.fail(11, f"{name} was sent with input that nobody approved for it.")
