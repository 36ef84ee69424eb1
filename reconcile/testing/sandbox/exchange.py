"""One request to an account's provider API, from its arrival to its reply or the lack of one."""

import asyncio
import hashlib
import json
import time
from contextlib import suppress
from urllib.parse import parse_qs

from reconcile.testing.sandbox.account import AccountState, check_effect, new_id, shown
from reconcile.testing.sandbox.ledger import Record
from reconcile.testing.sandbox.wire import Connection, Reply, Request


def _json_object(body: bytes) -> Record:
    with suppress(ValueError, RecursionError):
        if isinstance(content := json.loads(body), dict):
            return content
    return {}


class Exchange:
    def __init__(
        self, account: AccountState, path: str, query: str, request: Request, connection: Connection
    ) -> None:
        self.account, self.request, self.connection = account, request, connection
        self.generation = account.generation
        self.kind, _, self.id = path.partition("/")
        self.sending = request.method == "POST"
        self.key = request.headers.get("idempotency-key")
        self.content = _json_object(request.body) if self.sending else {}
        ref = self.content.get("ref") if self.sending else parse_qs(query).get("ref", [None])[0]
        self.ref = ref if isinstance(ref, str) else None
        on = "send" if self.sending else "lookup"
        rule = next((rule for rule in account.rules if rule.strikes(on, self.ref, request.body)), None)
        self.fault = rule.fault if rule else None
        self.options = rule.options if rule else {}
        self.logged: Record = {
            "id": new_id("req"),
            "at": request.at,
            "method": request.method,
            "path": f"/{path}",
            "ref": self.ref,
            "key": self.key,
            "status": None,
            "fault": self.fault,
            "ended": None,
        }

    @property
    def current(self) -> bool:
        """False once the account has been reset since this request arrived."""
        return self.generation == self.account.generation

    async def run(self) -> None:
        account = self.account
        account.ledger.requests.append(self.logged)
        account.in_flight += 1
        account.peak_in_flight = max(account.peak_in_flight, account.in_flight)
        try:
            reply = self._turn_away() or await self._work()
            if reply is None or self.fault in ("drop_reply", "drop_request"):
                self.connection.writer.close()
            else:
                await self._answer(reply)
        finally:
            if self.current:
                account.in_flight -= 1
                self.logged["ended"] = time.time()
                account.ledger.write(request=self.logged)

    def _turn_away(self) -> Reply | None:
        """Faults that strike before the provider looks at the request."""
        if self.fault not in ("fail", "reject", "rate_limit", "redirect", "drop_request"):
            return None
        reply = self._scripted_error()
        if self.fault == "rate_limit" and self.options["retry_after"] is not None:
            reply.headers["Retry-After"] = str(self.options["retry_after"])
        if self.fault == "redirect":
            reply.headers["Location"] = self.options["location"] or self.request.target
        return reply

    def _scripted_error(self) -> Reply:
        message = self.options.get("reason", "The request did not succeed.")
        return Reply.error(self.options.get("status", 500), self.fault or "", message)

    async def _work(self) -> Reply | None:
        window = self.account.settings["dedupes_for"]
        key = self.key if self.sending and window else None
        running = self.account.running_keys
        if key is None:
            return await self._with_delays(None)
        if key in running:
            return Reply.error(409, "idempotency_key_in_use", "The first request with this key still runs.")
        running.add(key)
        try:
            return await self._with_delays(key)
        finally:
            running.discard(key)

    async def _with_delays(self, key: str | None) -> Reply | None:
        if self.fault == "slow_before":
            await asyncio.sleep(self.options["seconds"])
        if self.fault == "hang" and not self.options["commit"] and not await self._hold():
            return None
        if not self.current:
            return None
        reply = self._send(key) if self.sending else self._look_up()
        slowness = self.options["seconds"] if self.fault == "slow" else 0
        if wait := self.account.settings["latency"] + slowness:
            await asyncio.sleep(wait)
        if self.fault == "hang" and self.options["commit"] and not await self._hold():
            return None
        return reply

    async def _hold(self) -> bool:
        """Waits for a release. Returns whether the client is still connected."""
        if not self.current:
            return False
        hold: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self.account.holds.add(hold)
        await asyncio.wait([hold, self.connection.gone], return_when=asyncio.FIRST_COMPLETED)
        self.account.holds.discard(hold)
        return self.connection.open

    def _send(self, key: str | None) -> Reply:
        account = self.account
        if self.id:
            return Reply.error(404, "not_found", f"Send to /{self.kind}, with nothing after it.")
        effect = account.draft(self.kind, self.content)
        try:
            check_effect(effect)
        except ValueError as error:
            return Reply.error(400, "invalid_request", f"The body must be a JSON object, and {error}")
        kept = None
        if key is not None:
            asked = json.dumps([self.kind, self.content], sort_keys=True).encode()
            kept = {"key": key, "at": effect["at"], "asked": hashlib.sha256(asked).hexdigest()}
            first = account.ledger.keys.get(key)
            if first and kept["at"] - first["at"] < account.settings["dedupes_for"]:
                if first["asked"] != kept["asked"]:
                    return Reply.error(400, "idempotency_error", "This key was used with other parameters.")
                return Reply(first["status"], first["body"].encode(), {"Idempotent-Replayed": "true"})
        cached_error = self.fault == "cached_error"
        reply = self._scripted_error() if cached_error else Reply.of(201, shown(effect))
        if kept:
            kept |= {"status": reply.status, "body": reply.body.decode()}
        if cached_error and not self.options["commit"]:
            account.ledger.write(key=kept)
        else:
            account.ledger.write(effect=effect, key=kept)
            account.await_delivery(effect)
        return reply

    def _look_up(self) -> Reply:
        settings, ledger = self.account.settings, self.account.ledger
        if self.request.method != "GET" or not settings["lookup"]:
            return Reply.error(405, "not_supported", f"This account does not answer {self.request.method}.")
        if self.fault == "cached_error":
            return self._scripted_error()
        if not self.id and not self.ref:
            return Reply.error(400, "invalid_request", "Say which ref to look up.")
        if self.id:
            found = [ledger.effects[self.id]] if self.id in ledger.effects else []
        else:
            found = ledger.by_ref.get(self.ref or "", [])
        latest = time.time() - settings["lookup_lag"]
        found = [shown(effect) for effect in found if effect["kind"] == self.kind and effect["at"] <= latest]
        if not self.id:
            return Reply.of(200, {self.kind: found})
        return Reply.of(200, found[0]) if found else Reply.error(404, "not_found", "There is no such object.")

    async def _answer(self, reply: Reply) -> None:
        if self.fault == "fail_after_commit":
            reply = self._scripted_error()
        elif self.fault == "garbage":
            reply = Reply(200, self.options["body"].encode())
        reply.headers["Request-Id"] = self.logged["id"]
        self.logged["status"] = reply.status
        if self.fault == "trickle":
            await self._trickle(reply)
        elif self.fault == "huge":
            await self._pad(reply)
        else:
            self.connection.send(reply)

    async def _trickle(self, reply: Reply) -> None:
        head = reply.head()
        whole = head + reply.body
        start, stop = (0, len(head)) if self.options["part"] == "headers" else (len(head), len(whole))
        self.connection.write(whole[:start])
        for index in range(start, stop):
            if not self.connection.open:
                return
            self.connection.write(whole[index : index + 1])
            await asyncio.sleep(self.options["interval"])
        self.connection.write(whole[stop:])

    async def _pad(self, reply: Reply) -> None:
        """Trailing spaces keep the JSON valid, so size is the only thing wrong with it."""
        left = max(int(self.options["bytes"]) - len(reply.body), 0)
        self.connection.write(reply.head(len(reply.body) + left) + reply.body)
        while left and self.connection.open:
            size = min(left, 256 * 1024)
            self.connection.write(b" " * size)
            left -= size
            await asyncio.sleep(0)
            await self.connection.writer.drain()
