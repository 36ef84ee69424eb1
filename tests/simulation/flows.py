"""Work that is scheduled, amended, abandoned or has children. Its seeds are its own, and shift no other."""

from collections import defaultdict
from contextlib import suppress
from functools import partial

from reconcile import Operation
from reconcile.db import clock
from reconcile.engine.situations import derived_reference
from reconcile.errors import Refused
from reconcile.models import Stage
from reconcile.proposals import proposing
from tests.simulation.family import Family
from tests.simulation.people import TEAM
from tests.simulation.provider import KINDS, ModelProvider
from tests.simulation.undoing import Undoing, any_record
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
        self.operation = self.parent = Operation(
            "work", TEAM, amendable=AMENDABLE, expires_after=expires_after
        )
        self.amending = Amending(world)
        self.undoing, self.family = Undoing(world), Family(world)
        self.amends, self.abandons = self.random.choice([(1, 0), (0, 1), (0, 1), (1, 1)])
        shape = self.random.choice(["ab", "ab", "abc", "Lab"] if self.abandons else ["a", "ab", "La"])
        if self.random.random() < 0.4:
            shape = self.random.choice(["aP", "aP", "aPb"])
        for index, name in enumerate(shape):
            after = list(shape[:index][-1:])
            if name == "P":
                self._declare_children(after)
            else:
                self._declare_with_undo(
                    name, [] if "P" not in shape and self.random.random() < 0.15 else after
                )
        for name, model in world.providers.items():
            model.keeps_its_word = self.random.random() < 0.7
            model.trouble = self.random.choice([0.1, 0.5] if name.startswith("undo_") else [0.1, 0.9, 0.9])
            if not name.startswith("undo_"):  # Only work that fails is amended, or undone in full.
                model.favoured = {"refused": 25, "declined": 25, "has it already": 8}

    def _declare_children(self, after):
        self.operation = child = Operation("part", TEAM, amendable=AMENDABLE)
        shape = self.random.choice(["x", "x", "xy"])
        for index, name in enumerate(shape):
            self._declare_with_undo(name, list(shape[:index]))
        self.operation, self.family.size = self.parent, self.random.choice([1, 2, 2])
        self.undoing.declared(
            self.parent.children(child, name="P", after=after)(self.family.listed), "children"
        )

    def _declare_with_undo(self, name, after):
        kind = self.random.choice(["undo"] * (8 if name == "a" else 3) + ["final"] * 3 + ["may stay"])
        self._declare(name, after, **{"may_stay": True} if kind == "may stay" else {})
        stage = self.operation.stages[name]
        self.undoing.declared(stage, "may stay" if name == "L" else kind)
        if kind == "undo" and name != "L":
            model = ModelProvider(self.world, f"undo_{name}", self.random.choice([*KINDS, "looks_up"]))
            self.world.providers[model.name], model.moves_money = model, bool(stage.amount)
            provider, send, find = (self._by_http if self.random.random() < 0.5 else self._by_sdk)(model)
            undo = stage.undo(send, provider=provider)
            if model.looks_up:
                undo.lookup(find)

    def start(self, key):
        self.operation.start(key, FIRST_INPUT, run_at=clock.as_datetime(self.run_at))
        self.undoing.repeat_after_a_restore()

    def begin(self):
        world = self.world
        if (self.abandons or self.family.size) and self.random.random() < 0.85:
            world.go_calmly(lambda: any((each.name, each.state) == ("a", "done") for each in world.stages))
        if self.random.random() < 0.6:
            world.go_on(self.random.choice([2, 6, 12]))
            if self.abandons and not (self.amends and self.random.random() < 0.5):
                world.hurry("abandon", self.undoing.by_the_host)
            elif self.amends:
                world.hurry("amend", self.amending.propose)

    def twin_of(self, key):
        """Nothing is asked for twice."""

    def choices(self):
        world = self.world
        needed = any(stage.concern for stage in world.stages)
        has_begun = any(stage.state == "done" and stage.provider for stage in world.stages)
        abandons = self.abandons * (0.1 + 2 * has_begun + 2 * needed) * (0.1 if self.undoing.abandoned else 1)
        return [
            (self.amends * (0.7 + 3 * needed), "amend", self.amending.propose),
            (self.amends * 6 * needed, "hurried amend", partial(world.hurry, "amend", self.amending.propose)),
            (abandons, "abandon", self.undoing.by_the_host),
            (abandons / 3, "propose to abandon", self.undoing.propose),
            (abandons, "hurried abandon", partial(world.hurry, "propose to abandon", self.undoing.propose)),
        ]

    def is_waiting(self, stage):
        """An undo waits for other stages, and invariant 12 sees that one of those is looked after."""
        return stage.name.startswith("undo_") and not stage.due_at

    def was_lost_with_its_key(self, effect):
        if not (
            effect.send.forgotten and any(sent["address"] for sent in self.amending.sent[effect.reference])
        ):
            return False
        model = self.world.providers[effect.stage[1]]
        stage = Stage.objects.filter(operation__key=effect.stage[0], name=effect.stage[1]).first()
        if stage is None:
            return True
        can_look = model.looks_up and model.promises["lookup_lag"] is not None
        work = stage.operation.identity, stage.operation.input_digest, stage.name
        keys = range(stage.facts.key_generation + 1 + can_look)  # A lookup also tries the next.
        return effect.reference not in [derived_reference(*work, key) for key in keys]

    def has_case_elsewhere(self, key):
        """A parent and a child answer for each other, and invariants 12 and 13 see that one of them does."""
        return self.family.size and (key in self.undoing.abandoned or key == "k")

    def marked(self, send):
        if send.at < self.run_at:
            self.world.judge.fail(10, f"{send.stage} was sent {self.run_at - send.at:.0f} s before its time.")
        self.amending.marked(send)
        self.undoing.marked(send)

    def leaving(self, visit):
        self.amending.leaving(visit)

    def check(self):
        self.undoing.check()
        self.family.check()
        if self.world.clock.now < self.run_at and not self.world.seen["restore"]:
            for stage in self.world.stages:
                if stage.concern and stage.state in ("ready", "waiting"):
                    self.world.judge.fail(10, f"{stage.name_in_ledger} is {stage.concern} while it waits.")

    def check_at_rest(self):
        self.undoing.check_at_rest()
        self.family.check_at_rest()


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

    def _fail_unless_ruled(self, name):
        undone = name[0], name[1].removeprefix("undo_")
        if not self.world.records.rulings[undone]:
            self.world.judge.fail(11, f"{name} was sent with other input than what it undoes.")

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
        if name[1].startswith("undo_"):
            done = self.world.judge.effects((name[0], name[1].removeprefix("undo_")))
            if done and not any(call.input in self.sent[effect.reference] for effect in done):
                self._fail_unless_ruled(name)
        elif address:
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
