"""The operations that a history runs."""

from django.db import connection

from reconcile import Absent, Done, Operation, Provider
from tests.simulation.people import TEAM
from tests.simulation.provider import KINDS, ModelProvider


class Notices:
    """One to three stages in a row, on providers of any kind, some local. It is started or adopted."""

    def __init__(self, world):
        self.world, self.random = world, world.random
        self.local, self.adopted, self.references = set(), set(), {}
        self.keys = ["k"]
        self.operation = Operation("work", TEAM, expires_after=self.random.choice([None] * 5 + [120]))
        shape = self.random.choice(["a"] * 6 + ["ab"] * 3 + ["aL", "La", "aLb"])
        for index, name in enumerate(shape):
            self._declare(name, list(shape[:index][-1:]))
        if self.random.random() < 0.15:
            self._half_done_elsewhere("k")

    def _declare(self, name, after):
        if name == "L":
            self.operation.stage(self._write, name=name, after=after).lookup(self._read)
            self.local.add(("k", name))
            return
        kind = self.random.choice(list(KINDS))
        model = self.world.providers[name] = ModelProvider(self.world, name, kind)
        self.world.say(f"stage {name}: {kind} {model.promises}")
        self.world.saw(kind)
        stage = self.operation.stage(
            lambda call: model.send(call, call.input["amount"]),
            name=name,
            after=after,
            provider=Provider(name, **model.promises),
            amount="amount",
            currency="currency",
        )
        if model.looks_up:
            stage.lookup(model.find)

    def _write(self, call):
        with connection.cursor() as cursor:
            cursor.execute("INSERT INTO local_effect VALUES (%s)", [repr((call.key, call.stage))])

    def _read(self, call):
        found = self.world.database.sql(
            "SELECT 1 FROM local_effect WHERE reference = ?", repr((call.key, call.stage))
        )
        return Done() if found else Absent()

    def _half_done_elsewhere(self, key):
        self.adopted.add(key)
        self.world.saw("adoption")
        for name, model in self.world.providers.items():
            if self.random.random() < 0.8:
                self.references[name] = f"old-{name}"
            if self.random.random() < 0.5:
                model.make((key, name), f"old-{name}", 100, self.world.clock.now + model.lag)

    def start(self, key):
        given = {"amount": 100, "currency": "USD"}
        if key in self.adopted:
            self.operation.adopt(key, given, self.references)
        else:
            self.operation.start(key, given)

    def check(self):
        """Nothing beyond the first five invariants."""

    check_at_rest = check
