"""What really happened in one account, kept in an append-only file."""

import json
import os
import time
from bisect import bisect_left, insort
from collections import Counter
from pathlib import Path
from typing import Any

Record = dict[str, Any]
STATUSES = ("accepted", "delivered", "failed")


def status_of(effect: Record) -> str:
    due = effect["deliver_at"]
    return "delivered" if due is not None and due <= time.time() else effect["status"]


class Ledger:
    """Every change is handed to the kernel before it shows, so it survives SIGKILL (not a power cut)."""

    def __init__(self, path: Path) -> None:
        self.settings: Record = {}
        self._forget()
        self.file = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
        content = path.read_bytes()
        whole = content.rfind(b"\n") + 1  # a kill can tear the last line, which nobody was told of
        os.ftruncate(self.file, whole)
        for line in content[:whole].splitlines():
            entry = json.loads(line)
            self._apply(entry)
            if "request" in entry:
                self.requests.append(entry["request"])
        self.requests.sort(key=lambda request: request["at"])

    def write(self, **entry: Record | None) -> None:
        """Records all parts of the entry (settings, effect, key, event, request) or none."""
        line = json.dumps(entry).encode() + b"\n"
        while line:
            line = line[os.write(self.file, line) :]
        self._apply(entry)

    def empty(self) -> None:
        os.ftruncate(self.file, 0)
        self._forget()
        self.write(settings=self.settings)

    def counts(self) -> Record:
        """Costs the same however long the ledger is, so it can be polled during a benchmark."""
        return {
            "effects": len(self.effects),
            "refs": len(self.distinct),
            "duplicates": len(self.effects) - len(self.distinct),
            "first": self.times[0] if self.times else None,
            "last": self.times[-1] if self.times else None,
            "requests": len(self.requests),
            "kinds": self.kinds,
        }

    def _forget(self) -> None:
        self.effects: dict[str, Record] = {}
        self.by_ref: dict[str, list[Record]] = {}
        self.keys: dict[str, Record] = {}
        self.requests: list[Record] = []
        self.events: list[Record] = []
        self.distinct: set[tuple[str, str]] = set()
        self.kinds: Counter[str] = Counter()
        self.times: list[float] = []

    def _apply(self, entry: Record) -> None:
        if settings := entry.get("settings"):
            self.settings = settings
        if effect := entry.get("effect"):
            if effect["id"] in self.effects:
                earlier = self.effects[effect["id"]]
                del self.times[bisect_left(self.times, earlier["at"])]
                earlier.update(effect)
            else:
                self.effects[effect["id"]] = effect
                self.by_ref.setdefault(effect["ref"], []).append(effect)
                self.distinct.add((effect["kind"], effect["ref"]))
                self.kinds[effect["kind"]] += 1
            insort(self.times, effect["at"])
        if key := entry.get("key"):
            self.keys[key["key"]] = key
        if event := entry.get("event"):
            self.events.append(event)
