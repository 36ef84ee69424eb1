"""One account inside the server: its ledger, its script, and everything a test can ask of it."""

import asyncio
import json
import random
import time
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from reconcile.testing.sandbox import webhooks
from reconcile.testing.sandbox.faults import Rule, require_number
from reconcile.testing.sandbox.ledger import STATUSES, Ledger, Record, status_of
from reconcile.testing.sandbox.statement import statement

DEFAULTS: Record = {
    "dedupes_for": None,
    "lookup": True,
    "lookup_lag": 0,
    "deliver_after": 0,
    "latency": 0,
    "webhook_url": None,
    "webhook_secret": None,
}


def new_id(prefix: str) -> str:
    return f"{prefix}_{random.getrandbits(64):016x}"


def shown(effect: Record) -> Record:
    """An effect as the provider's API shows it."""
    status = status_of(effect)
    return {
        "id": effect["id"],
        "ref": effect["ref"],
        "status": status,
        "delivered": status == "delivered",
        "amount": effect["amount"],
        "currency": effect["currency"],
        "at": effect["at"],
    }


def checked_settings(settings: Record) -> Record:
    if unknown := settings.keys() - DEFAULTS.keys():
        raise ValueError(f"There is no setting {min(unknown)!r}. Choose from {', '.join(DEFAULTS)}.")
    settings = DEFAULTS | settings
    for name in ("dedupes_for", "deliver_after", "lookup_lag", "latency"):
        if settings[name] is not None or name in ("lookup_lag", "latency"):
            require_number(name, settings[name])
    if settings["webhook_url"]:
        webhooks.check_receiver(settings["webhook_url"], settings["webhook_secret"])
    return settings


def check_effect(fields: Record) -> None:
    if not isinstance(fields["ref"], str) or not fields["ref"]:
        raise ValueError("ref must be text that is not empty.")
    if fields["amount"] is not None and type(fields["amount"]) is not int:
        raise ValueError(f"amount must be a whole number of minor units, not {fields['amount']!r}.")
    if not isinstance(fields["currency"], str | None):
        raise ValueError(f"currency must be a code such as 'EUR', not {fields['currency']!r}.")
    if fields["status"] not in STATUSES:
        raise ValueError(f"status must be one of {', '.join(STATUSES)}, not {fields['status']!r}.")
    require_number("at", fields["at"], most=1e11)


class AccountState:
    """Methods named do_* are the control API that the client's Account calls."""

    def __init__(self, path: Path) -> None:
        self.ledger = Ledger(path)
        self.rules: list[Rule] = []
        self.running_keys: set[str] = set()
        self.holds: set[asyncio.Future[None]] = set()
        self.in_flight = self.peak_in_flight = 0
        self.generation = 0  # requests from before a reset must leave no trace after it
        for effect in self.ledger.effects.values():
            self.await_delivery(effect)

    @property
    def settings(self) -> Record:
        return self.ledger.settings or DEFAULTS

    def draft(self, kind: str, body: Record) -> Record:
        now, wait = time.time(), self.settings["deliver_after"]
        return {
            "id": new_id(kind[:3]),
            "ref": body.get("ref"),
            "kind": kind,
            "body": body,
            "status": "accepted",
            "amount": body.get("amount"),
            "currency": body.get("currency"),
            "at": now,
            "deliver_at": None if wait is None else now + wait,
        }

    def await_delivery(self, effect: Record) -> None:
        """Delivery follows from the clock alone, so a timer is needed only to announce it."""
        if self.settings["webhook_url"] and effect["deliver_at"] is not None:
            wait = effect["deliver_at"] - time.time()
            asyncio.get_running_loop().call_later(wait, self._deliver, effect)

    def _deliver(self, effect: Record) -> None:
        if effect["deliver_at"] is not None and effect["id"] in self.ledger.effects:
            self.do_set_status(effect["id"], "delivered")

    def _announce(self, event: Record) -> "asyncio.Future[int | None]":
        url, secret = self.settings["webhook_url"], self.settings["webhook_secret"]

        def deliver() -> int | None:
            event["answers"].append(answer := webhooks.deliver(url, secret, event))
            return answer

        return asyncio.get_running_loop().run_in_executor(None, deliver)

    def _effect(self, id: str) -> Record:
        if id not in self.ledger.effects:
            raise ValueError(f"This account has no effect {id!r}.")
        return self.ledger.effects[id]

    @staticmethod
    def _entry(effect: Record) -> Record:
        return shown(effect) | {name: effect[name] for name in ("kind", "body")}

    def do_configure(self, **changes: Any) -> Record:
        self.ledger.write(settings=checked_settings(self.settings | changes))
        return self.settings

    def do_script(self, **rule: Any) -> None:
        self.rules.append(Rule(**rule))

    def do_clear_script(self) -> None:
        self.rules.clear()

    def do_release(self) -> int:
        holds, self.holds = self.holds, set()
        for hold in holds:
            hold.set_result(None)
        return len(holds)

    def do_reset(self) -> None:
        self.generation += 1
        self.rules.clear()
        self.running_keys = set()
        self.in_flight = self.peak_in_flight = 0
        self.do_release()
        self.ledger.empty()

    def do_effects(self, ref: str | None) -> list[Record]:
        found = self.ledger.effects.values() if ref is None else self.ledger.by_ref.get(ref, [])
        return [self._entry(effect) for effect in found]

    def do_requests(self) -> list[Record]:
        return self.ledger.requests

    def do_counts(self) -> Record:
        now = {"held": len(self.holds), "in_flight": self.in_flight, "peak_in_flight": self.peak_in_flight}
        return self.ledger.counts() | now

    def do_statement(self) -> str:
        return statement(self.ledger.effects.values())

    def do_plant(self, kind: str, ref: str, **fields: Any) -> Record:
        own = {name: fields.pop(name) for name in ("id", "status", "at") if name in fields}
        effect = self.draft(kind, {"ref": ref, **fields}) | own
        if "status" in own:
            effect["deliver_at"] = None
        check_effect(effect)
        if effect["id"] in self.ledger.effects:
            raise ValueError(f"This account already has an effect {effect['id']!r}.")
        self.ledger.write(effect=effect)
        self.await_delivery(effect)
        return self._entry(effect)

    def do_amend(self, id: str, **fields: Any) -> Record:
        if unknown := fields.keys() - {"amount", "currency", "at"}:
            raise ValueError(f"Only amount, currency and at can be amended, not {min(unknown)!r}.")
        effect = self._effect(id) | fields
        check_effect(effect)
        self.ledger.write(effect=effect)
        return self._entry(effect)

    def do_set_status(self, id: str, status: str) -> Record:
        effect: Record = self._effect(id) | {"status": status, "deliver_at": None}
        check_effect(effect)
        event = None
        if self.settings["webhook_url"]:
            name = f"{effect['kind'].removesuffix('s')}.{status}"
            body = {"type": name, "timestamp": datetime.now(UTC).isoformat(), "data": shown(effect)}
            event = {"id": new_id("evt"), "type": name, "body": json.dumps(body), "answers": []}
        self.ledger.write(effect=effect, event=event)
        if event:
            self._announce(event)
        return self._entry(effect)

    def do_webhooks(self) -> list[Record]:
        return self.ledger.events

    async def do_replay_webhooks(self, ids: list[str]) -> list[int | None]:
        events = {event["id"]: event for event in self.ledger.events}
        if unknown := set(ids) - events.keys():
            raise ValueError(f"This account has no webhook {min(unknown)!r}.")
        if not self.settings["webhook_url"]:
            raise ValueError("This account has no webhook_url.")
        return [await self._announce(events[id]) for id in ids or events]
