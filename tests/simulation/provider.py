"""A model of a provider, with the ledger on which every history is judged.

It keeps the promises that it declares. A request that has left lands, and can be found, within
`lookup_lag` of its attempt's deadline; or by the deadline where no lag is declared. The one exception is
a request that is `stray`: its worker slept after its last check, which no sender can prevent.
"""

from dataclasses import dataclass

from reconcile import Absent, Accepted, Done, Rejected, Retry, Unknown

KINDS = {"both": (True, True), "dedupes": (True, False), "looks_up": (False, True), "neither": (False, False)}

SEND_FAULTS = {
    "lost request": 5,
    "lost reply": 5,
    "slow request": 4,
    "error before": 2,
    "error after": 2,
    "refused": 2,
    "throttled": 2,
    "rejected": 3,
    "wrong amount": 1,
    "worker sleeps": 2,
}


@dataclass(eq=False)
class Effect:
    id: str
    stage: tuple  # The operation's key and the stage's name.
    reference: str
    at: float
    visible_at: float
    status: str
    amount: int | None
    was_done: bool = False

    def outcome(self):
        if self.status == "failed":
            return Rejected("It failed.", provider_ref=self.id)
        return (Done if self.status == "done" else Accepted)(provider_ref=self.id, amount=self.amount)


@dataclass(eq=False)
class Request:
    stage: tuple
    reference: str
    amount: int | None
    latest: float  # The last moment at which it may land and become visible.
    fault: str = ""
    lands_at: float = 0


class ModelProvider:
    def __init__(self, world, name, kind):
        self.world, self.name, self.random = world, name, world.random
        dedupes, self.looks_up = KINDS[kind]
        choose = self.random.choice
        self.promises = {
            "dedupes_for": choose([60, 150, 100_000]) if dedupes else None,
            "lookup_lag": choose([0, 30, 30, 30, None]) if self.looks_up else None,
            "retention": choose([None, None, None, 200]),
            "deadline": 10,
            "attempts": choose([1, 2, 3, 3]),
            "backoff": choose([1, 20]),
            "lookup_after": choose([(5,), (5, 60), (5, 60), (40, 300)]),
            "trip_after": choose([None, None, 2]),
        }
        self.lag = self.promises["lookup_lag"] or 0
        self.effects, self.in_flight, self.events, self._keys = [], [], [], {}

    def send(self, call, amount=None):
        """A stage's function. It stands for an SDK, so it asks for its permit as one would."""
        world = self.world
        call.permit()
        request = Request(
            (call.key, call.stage), call.reference, amount, world.clock.now + call.time_left + self.lag
        )
        fault = request.fault = world.fault(SEND_FAULTS, 0.6)
        world.say(f"  {call.stage} #{call.attempt} leaves under {call.reference[:6]}: {fault or 'ok'}")
        world.judge.leaving(call)
        if fault == "refused":
            return Retry(reason="Connection refused.")
        if fault == "throttled":
            return Retry(after=self.random.choice([2, 100]), throttled=True)
        if fault == "lost request":
            raise TimeoutError
        if fault == "error before" and self.random.random() < 0.5:
            return Unknown("A gateway failed.", status=502)
        if fault == "slow request":
            request.lands_at = self.random.uniform(
                world.clock.now, max(request.latest - 0.01, world.clock.now)
            )
            self.in_flight.append(request)
            world.clock.sleep(call.time_left)
            raise TimeoutError
        if fault == "worker sleeps":
            world.meanwhile(request)
        reply = self.land(request)
        if fault == "lost reply":
            raise TimeoutError
        return reply

    def land(self, request):
        now, window = self.world.clock.now, self.promises["dedupes_for"]
        first_at, reply = self._keys.get(request.reference, (0, None))
        if window and reply and now < first_at + window:
            return reply
        if request.fault == "rejected":
            reply = Rejected("No.")
        elif request.fault == "error before":
            reply = Unknown("It failed.", status=500)
        else:
            wrong = request.fault == "wrong amount" and request.amount is not None
            visible_at = min(now + self.random.choice([0, self.lag]), max(request.latest - 0.01, now))
            reply = self.make(
                request.stage, request.reference, request.amount + 1 if wrong else request.amount, visible_at
            ).outcome()
            if request.fault == "error after":
                reply = Unknown("It failed.", status=500)
        self._keys[request.reference] = now, reply
        return reply

    def key_ends(self):
        return [first_at + (self.promises["dedupes_for"] or 0) for first_at, _ in self._keys.values()]

    def make(self, stage, reference, amount, visible_at):
        effect = Effect(
            f"{self.name}-{len(self.effects)}", stage, reference, self.world.clock.now, visible_at, "", amount
        )
        self.effects.append(effect)
        self.change(effect, self.random.choice(["done", "done", "accepted"]))
        return effect

    def change(self, effect, status):
        effect.status, effect.was_done = status, effect.was_done or status == "done"
        self.events.append((f"{effect.id} {status}", effect, effect.outcome()))
        self.world.say(f"  ledger: {effect.id} under {effect.reference[:6]} is {status}")

    def find(self, call):
        call.permit()
        now, retention = self.world.clock.now, self.promises["retention"]
        if self.world.fault({"lookup fails": 1}, 0.15):
            raise TimeoutError
        return [
            effect.outcome()
            for effect in self.effects
            if effect.reference == call.reference
            and effect.visible_at <= now <= effect.at + (retention or now)
        ] or Absent()
