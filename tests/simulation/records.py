"""What has reached our database, and when: markers, rulings, and the providers' words."""

import json
from collections import defaultdict
from copy import copy
from math import inf

from reconcile.core.situation import MOST_LAPSES
from tests.simulation.ledger import UNFAMILIAR, Round, Send


class Records:
    def __init__(self, world):
        self.world, self.sql = world, world.database.sql
        self.sends = {}  # By stage and attempt.
        self.rounds = defaultdict(Round)  # The present one of each stage.
        self.rulings = defaultdict(list)  # For each stage, when each was recorded and what it said.
        self.started_at = {}  # By key.
        self.looked_up_at = defaultdict(lambda: -inf)  # When a lookup of each stage last ended.
        self.lookups_given_up_at = defaultdict(lambda: -inf)  # Too many in a row lost their worker.
        self.forgotten = set()  # Keys of operations that a backup had never heard of.
        self.refused = set()  # Stages whose function has reported a refusal.
        self._told = {}
        self._read_as = {}  # By the id of its evidence: a word, and when it was read.
        self._attempt = self._evidence = 0

    def tell(self, request_id, word):
        """The word is on its way to us, and has arrived once evidence bears this id."""
        self._told[request_id, word.effect.id] = word

    def catch_up(self):
        now, names = self.world.clock.now, {stage.id: stage.name_in_ledger for stage in self.world.stages}
        for key, _ in names.values():
            self.started_at.setdefault(key, now)
        for stage in self.world.stages:
            if json.loads(stage.known_extra or "{}").get("lookup_lapses", 0) >= MOST_LAPSES:
                self.lookups_given_up_at[stage.name_in_ledger] = now
        markers = 'SELECT id, stage_id, number, "grant" FROM reconcile_attempt WHERE id > ? ORDER BY id'
        for self._attempt, stage_id, number, grant in self.sql(markers, self._attempt):  # noqa: B020
            name = names[stage_id]
            if grant:
                self.rounds[name] = self.world.judge.redo_begins(name)
            self.sends[name, number] = Send(name, self.rounds[name], now)
            self.world.judge.marked(self.sends[name, number])
        evidence = (
            "SELECT id, stage_id, source, kind, attempt, request_id, provider_ref "
            "FROM reconcile_evidence WHERE id > ? ORDER BY id"
        )
        for row_id, stage_id, *row in self.sql(evidence, self._evidence):
            self._evidence = row_id
            self._read(names[stage_id], now, *row)
        if unstored := {word.id: word for word in self.world.delivered if word.stored_at == inf}:
            for (stored_id,) in self.sql("SELECT event_id FROM reconcile_webhookevent"):
                if (
                    event_id := stored_id.rpartition(" ")[2]
                ) in unstored:  # An account's come after its mark.
                    unstored[event_id].stored_at = now

    def _read(self, name, now, source, kind, attempt, request_id, provider_ref):
        if source == "person" and kind in ("done", "absent", "rejected"):
            self.world.judge.approval_of(name, "record")
            self.rulings[name].append((now, kind))
            self.world.saw("ruling")
        if source == "reply" and (send := self.sends.get((name, attempt))):
            send.reported_at, send.said = min(send.reported_at, now), kind
        if source == "lookup":
            self.looked_up_at[name] = now
        if source == "reply" and kind == "rejected":
            self.refused.add(name)
        word = self._told.get((request_id, provider_ref))
        if word and (kind != "unknown" or word.status == UNFAMILIAR):
            word.read_at, self._read_as[self._evidence] = min(word.read_at, now), (word, now)
            self.world.saw(f"word by {source}")
            if source == "lookup":
                word.looked_up_at = min(word.looked_up_at, now)

    def forget(self, evidence_id):
        """That evidence was withdrawn, so it no longer counts as having told us."""
        word, _ = self._read_as.pop(evidence_id, (None, None))
        if word:
            word.read_at = min((at for other, at in self._read_as.values() if other is word), default=inf)

    def backup(self):
        return self.world.clock.now, copy(self.rounds), self._attempt, self._evidence

    def restore(self, backup):
        taken_at, self.rounds, self._attempt, self._evidence = backup
        self.forgotten = {key for key in self.world.work.keys if self.started_at.get(key, inf) > taken_at}
        self.forgotten |= {key for key, at in self.started_at.items() if at > taken_at}  # Children.
        self.world.delivered.clear()
        self._read_as.clear()
        for send in self.sends.values():
            send.forgotten |= send.at > taken_at
            if send.reported_at > taken_at:
                send.reported_at = inf
        for model in self.world.providers.values():
            for word in model.words:
                for way in ("stored_at", "read_at", "looked_up_at"):
                    if getattr(word, way) > taken_at:
                        setattr(word, way, inf)
