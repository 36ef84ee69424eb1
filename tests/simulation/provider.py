"""A model of a provider. It keeps what is declared for it, but for one declaration that may be false.

A true `lookup_lag` means that a request lands, and can be found, within that time of its attempt's
deadline, or of the moment that it left if that was later.
"""

from dataclasses import dataclass

import httpx

from tests.simulation.ledger import UNFAMILIAR, Effect, Send, Word

KINDS = {"both": (True, True), "dedupes": (True, False), "looks_up": (False, True), "neither": (False, False)}
DECLARATIONS = ("lookup_lag", "retention", "dedupes_for", "replaceable", "failures_are_final", "errors_end")
FIRST_STATUSES = ["done"] * 9 + ["accepted"] * 5 + [UNFAMILIAR]
MOST_WORDS = 4

WRITE_FAULTS = {
    "lost request": 5,
    "lost reply": 5,
    "slow request": 4,
    "error before": 2,
    "error after": 2,
    "error finished late": 3,
    "no connection": 2,
    "throttled": 2,
    "refused": 3,
    "declined": 4,
    "has it already": 2,
    "wrong amount": 2,
    "stall before": 3,
    "stall after": 1,
}


@dataclass(eq=False)
class Request:
    send: Send
    reference: str
    amount: int | None
    extra: bool
    fault: str
    latest: float = 0  # The last moment at which it may land and be shown.
    lands_at: float = 0
    answered: bool = False  # With an error, and the provider is still working on it.


@dataclass
class Answer:
    status: int
    word: Word | None = None


class ModelProvider:
    def __init__(self, world, name, kind):
        self.world, self.name, self.random = world, name, world.random
        dedupes, self.looks_up = KINDS[kind]
        choose = self.random.choice
        self.promises = {
            "dedupes_for": choose([60, 150, 100_000]) if dedupes else None,
            "lookup_lag": choose([0, 30, 30, 30, None]) if self.looks_up else None,
            "retention": choose([None, None, 200]),
            "settles_within": choose([None, None, 100]),
            "errors_stay_open": choose([False, False, True]),
            "failures_are_final": choose([False, False, True]),
            "deadline": 10,
            "attempts": choose([1, 2, 3, 3]),
            "backoff": choose([1, 20]),
            "lookup_after": choose([(5,), (5, 60), (5, 60), (40, 300)]),
            "trip_after": choose([None, None, 2]),
        }
        self.untrue = choose(DECLARATIONS) if self.random.random() < 0.4 else ""
        self.refuses_repeats = self.random.random() < 0.25
        self.replaceable, self.moves_money = False, True
        self.lag = self.promises["lookup_lag"] or 0
        self.effects, self.in_flight, self.words = [], [], []
        self.forgotten_early = set()  # References.
        self.key_is_back_at = 0
        self.trouble = 0.65  # The chance that a write meets a fault.
        self.favoured = {}  # Other weights for some faults.
        self.keeps_its_word = False  # Whether what it has finished is never reversed.
        self._keys = {}
        world.say(f"provider {name}: {kind} {self.promises}, false: {self.untrue or 'nothing'}")

    def write(self, visit, reference, amount, *, extra=False, fault=None):
        """A request that has passed our last check. It is answered, or raises as a network does."""
        world, send = self.world, visit.send
        # A failure that hides an earlier effect is otherwise rare.
        faults = WRITE_FAULTS | ({"declined": 30} if send.round.risk == "may_duplicate" else {})
        faults |= self.favoured
        fault = world.fault(faults, 0.3 if extra else self.trouble) if fault is None else fault
        world.say(f"  {'an extra' if extra else 'a'} write under {reference[-6:]}: {fault or 'ok'}")
        if fault == "no connection":
            raise httpx.ConnectError("Refused.")
        world.judge.leaving(visit)
        if fault == "stall before":
            world.stall(visit)
            if world.clock.now >= visit.deadline:
                send.troubles.append("a send still running")
            fault = self.random.choice(["", "", "lost reply", "slow request"])
        request = Request(send, reference, amount, extra, fault)
        request.latest = max(visit.deadline, world.clock.now) + self.lag
        send.answers.append(None)
        index, answer = len(send.answers) - 1, self._carry(request)
        if fault == "stall after":
            world.stall(visit)
        send.answers[index] = answer.status
        if answer.word:
            world.records.tell(visit.id, answer.word)
        return answer

    def _carry(self, request):
        now = self.world.clock.now
        if now < self.key_is_back_at:
            return Answer(401)
        if request.fault == "throttled":
            return Answer(429)
        if request.fault == "error before" and self.random.random() < 0.5:
            return Answer(502)  # From a gateway, so it is not kept under the key.
        if request.fault == "slow request":
            request.lands_at = self.random.uniform(now, max(request.latest - 0.01, now))
            self.in_flight.append(request)
        elif request.fault != "lost request":
            answer = self.land(request)
            if request.fault != "lost reply":
                return answer
        raise httpx.ReadTimeout("No answer.")

    def land(self, request):
        if request.answered:
            effect = self._make(request, "done")
            effect.troubles.append("an error finished late")
            if not self.promises["errors_stay_open"]:
                effect.untrue.add("errors_end")
            return None
        now, window = self.world.clock.now, self.promises["dedupes_for"]
        key = request.reference, request.extra
        first_at, answer, has_it = self._keys.get(key, (0, None, False))
        if window and answer and now < first_at + window:
            if self.untrue != "dedupes_for" or now < first_at + 3:
                return Answer(422) if has_it and self.refuses_repeats else answer
            self.forgotten_early.add(request.reference)
        elif window and answer and "a send still running" in request.send.troubles:
            request.send.troubles.append("a stall that outlasted its key")
        made = len(self.effects)
        answer = self._handle(request)
        self._keys[key] = now, answer, len(self.effects) > made
        return answer

    def _handle(self, request):
        fault = request.fault
        if fault == "refused":
            return Answer(422)
        if fault == "error finished late" and (
            self.promises["errors_stay_open"] or self.untrue == "errors_end"
        ):
            request.answered, request.lands_at = True, request.latest + self.random.choice([40, 200, 2000])
            self.in_flight.append(request)
        if fault in ("error before", "error finished late"):
            return Answer(500)
        status = "failed" if fault == "declined" else self.random.choice(FIRST_STATUSES)
        effect = self._make(request, "done" if request.extra else status)
        if fault == "has it already":  # A proxy repeated the request, and passed on the second answer.
            effect.troubles.append("a refusal of what it has")
            return Answer(422)
        return Answer(500) if fault == "error after" else Answer(200, effect.words[-1])

    def _make(self, request, status):
        now = self.world.clock.now
        visible_at = min(now + self.random.choice([0, self.lag]), max(request.latest - 0.01, now))
        if self.untrue == "lookup_lag":
            visible_at += self.random.choice([100, 5000])
        wrong = request.fault == "wrong amount" and self.moves_money and not request.extra
        effect = Effect(
            f"{self.name}-{len(self.effects)}",
            request.send,
            request.reference,
            request.amount + 1 if wrong else request.amount,
            now,
            visible_at,
            request.latest,
            request.extra,
            wrong,
        )
        for earlier in self.effects if self.replaceable else ():
            if earlier.wrong and earlier.stage == effect.stage:
                earlier.replaced = self.untrue != "replaceable"
                earlier.untrue |= {"replaceable"} & {self.untrue}
        self.effects.append(effect)
        self.change(effect, status)
        return effect

    def had_before(self, send, reference, amount):
        """An effect of work that is adopted."""
        request = Request(send, reference, amount, False, "", self.world.clock.now + self.lag)
        return self._make(request, self.random.choice(["done", "done", "accepted"]))

    def key_ends(self):
        return [first_at + (self.promises["dedupes_for"] or 0) for first_at, _, _ in self._keys.values()]

    def movable(self):
        takes_failures_back = not self.promises["failures_are_final"] or self.untrue == "failures_are_final"
        return [
            effect
            for effect in self.effects
            if not (effect.extra or effect.replaced)
            and len(effect.words) < MOST_WORDS
            and not (self.keeps_its_word and effect.status == "done")
            and (effect.stands or takes_failures_back)
        ]

    def finish(self):
        for effect in self.effects:
            if effect.stands and effect.status != "done":
                self.change(effect, "done")

    def move(self, effect):
        if effect.status == "failed":
            effect.troubles.append("failed, then done")
            effect.untrue |= {"provider_word"} | ({"failures_are_final"} & {self.untrue})
            self.world.saw("failed, then done")
            return self.change(effect, self.random.choice(["done"] * 4 + [UNFAMILIAR]))
        delivered = effect.status != "done" and self.random.random() < 0.6
        self.world.saw("delivery" if delivered else "reversal")
        return self.change(effect, "done" if delivered else "failed")

    def change(self, effect, status):
        word = Word(effect, status, f"{effect.id}.{len(effect.words)}")
        effect.words.append(word)
        if not effect.extra:
            self.words.append(word)
        self.world.say(f"  ledger: {effect.id} under {effect.reference[-6:]} is {status}")
        return word

    def read(self, visit, reference):
        """The present word on each effect that a lookup can see, or None while our key is refused."""
        now, retention = self.world.clock.now, self.promises["retention"]
        if now < self.key_is_back_at:
            return None
        if self.world.fault({"lookup fails": 1}, 0.15):
            raise httpx.ReadTimeout("No answer.")
        shown = []
        for effect in self.effects:
            if effect.reference != reference or effect.extra or effect.replaced:
                continue
            if now < effect.visible_at:
                effect.untrue |= {"lookup_lag"} if now >= effect.promised_by else set()
            elif retention and now > effect.at + retention:
                self.world.saw("effect forgotten")
            elif retention and self.untrue == "retention" and now > effect.at + 3:
                effect.untrue.add("retention")
            else:
                shown.append(effect.words[-1])
                self.world.records.tell(visit.id, effect.words[-1])
        return shown
