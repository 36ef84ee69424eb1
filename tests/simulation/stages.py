"""Stages and lookups as people write them, some with care and some without."""

import json
import threading
from contextlib import suppress

import httpx

from reconcile import Absent, Rejected, Retry, Unknown
from reconcile.outcomes import KeyRefused

PATIENCE = 20  # Real seconds. Only a fault of the simulation or a deadlock waits so long.


class Sdk:
    """It talks to the provider by itself, so the engine sees only its permits."""

    def __init__(self, model):
        self.model, self.world = model, model.world

    def send(self, call, amount=None, extra=False):
        call.permit()
        visit = self.world.visit
        try:
            answer = self.model.write(visit, call.reference, amount, extra=extra)
        except httpx.ConnectError:
            return Retry(reason="No connection.")
        if answer.word:
            return answer.word.outcome(visit.id)
        if answer.status == 429:
            return Retry(after=self.world.random.choice([2, 100]), throttled=True)
        if answer.status == 401:
            return KeyRefused(reason="The key was refused.")
        return Rejected("No.") if answer.status == 422 else Unknown("It failed.", status=answer.status)

    def plain(self, call):
        return self.send(call, call.input["amount"])

    def two_writes(self, call):
        """It returns what became of its last request, as if that were the only one."""
        first = self.send(call, call.input["amount"], extra=True)
        if first.kind != "done":
            return first
        outcome = self.plain(call)
        if isinstance(outcome, Retry | Rejected):
            self.world.visit.send.troubles.append("a wrong outcome returned")
        return outcome

    def leaves_a_thread(self, call):
        """It gives up, and a thread that it had started asks for its permit afterwards."""
        visit = self.world.visit
        if not self.world.fault({"thread left behind": 1}, 0.4):
            return self.plain(call)
        visit.send.troubles.append("a write in another thread")
        visit.afterwards.append(lambda: _quietly(self.plain, call))
        return Retry(reason="It is busy.")

    def find(self, call):
        call.permit()
        visit = self.world.visit
        words = self.model.read(visit, call.reference)
        if words is None:
            return KeyRefused(reason="The key was refused.")
        return [word.outcome(visit.id) for word in words] or Absent()


class Http:
    """It goes through `call.http` and the adapter for JSON APIs."""

    def __init__(self, wire, api):
        self.wire, self.api, self.world = wire, api, wire.world

    def plain(self, call):
        return self.api.send(call)

    def two_writes(self, call):
        body = {**call.input, "reference": call.reference, "extra": True}
        call.http.post("/things", json=body, headers={"Idempotency-Key": f"{call.reference}-extra"})
        return self.plain(call)

    def catches_errors(self, call, send=None):
        try:
            return (send or self.plain)(call)
        except httpx.HTTPError:
            outcome = self.world.random.choice([Retry(), Retry(), Rejected("No."), Unknown("It failed.")])
            self.world.visit.send.troubles.append("a wrong outcome returned")
            self.world.saw("error caught")
            return outcome

    def two_writes_and_catches_errors(self, call):
        return self.catches_errors(call, self.two_writes)

    def uses_threads(self, call):
        """A read is throttled, and its error is raised while another thread's write is on the wire."""
        visit = self.world.visit
        if not self.world.fault({"write in another thread": 1}, 0.5):
            return self.plain(call)
        left, ended = threading.Event(), threading.Event()

        def write():
            _quietly(self.plain, call)
            left.set()

        def wait():
            left.set()
            assert ended.wait(PATIENCE)

        try:
            return call.http.get("/quota")
        finally:
            visit.send.troubles.append("a write in another thread")
            self.wire.on_the_wire = wait
            thread = threading.Thread(target=write, daemon=True)
            visit.afterwards += [ended.set, thread.join]
            on_waiting_for_writes(call, ended.set)
            thread.start()
            assert left.wait(PATIENCE)
            self.wire.on_the_wire = None

    def find(self, call):
        return self.api.find(call)

    def find_in_report(self, call):
        lines = call.http.get("/report", params={"reference": call.reference}).text.splitlines()
        return [self.api.fields.read(json.loads(line)) for line in lines[1:]] or Absent()

    def find_and_catch_errors(self, call):
        try:
            return self.find(call)
        except httpx.HTTPError:
            return Absent()


def _quietly(send, call):
    """Nobody waits for a thread's result, or for its error."""
    with suppress(Exception):
        send(call)


def on_waiting_for_writes(call, action):
    """An attempt ends only once its writes have, and this tells when it begins to wait for them."""
    changed = call.line.record._changed
    wait = changed.wait
    changed.wait = lambda timeout: (action(), wait(timeout))
