"""Work that is scheduled. These histories have seeds of their own, so they shift no other."""

from reconcile import Operation
from reconcile.db import clock
from tests.simulation.people import TEAM
from tests.simulation.work import GIVEN, Orders

FIRST_FLOW = 1_000_000


class Flows(Orders):
    may_ask_anew = False

    def __init__(self, world):
        self.world, self.random = world, world.random
        self.local, self.adopted, self.keys = set(), set(), ["k"]
        self.run_at = world.clock.now + self.random.choice([20, 300, 5000])
        self.operation = Operation("work", TEAM, expires_after=self.random.choice([None] * 7 + [120]))
        shape = self.random.choice(["a", "ab", "La"])
        for index, name in enumerate(shape):
            self._declare(name, list(shape[:index][-1:]))

    def start(self, key):
        self.operation.start(key, GIVEN, run_at=clock.as_datetime(self.run_at))

    def twin_of(self, key):
        """Nothing is asked for twice."""

    def marked(self, send):
        if send.at < self.run_at:
            self.world.judge.fail(10, f"{send.stage} was sent {self.run_at - send.at:.0f} s before its time.")

    def check(self):
        if self.world.clock.now < self.run_at and not self.world.seen["restore"]:
            for stage in self.world.stages:
                if stage.concern and stage.state in ("ready", "waiting"):
                    self.world.judge.fail(10, f"{stage.name_in_ledger} is {stage.concern} while it waits.")

    check_at_rest = check
