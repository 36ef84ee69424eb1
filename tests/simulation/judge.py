"""The six invariants, judged on the providers' ledgers and on what people were seen to approve."""

from collections import Counter

from django.db import connection


class Violation(BaseException):
    """Not an Exception, so that the code under test cannot take it for one of its own errors."""


class Judge:
    def __init__(self, world):
        self.world, self.sql = world, world.database.sql
        self.strayed = set()  # Stages with a request that landed later than its provider's promise allows.
        self.misjudged = set()  # Stages of which a person proposed to record something that was not so.
        self.forgotten = set()  # Keys of operations that a backup had never heard of, and were started again.
        self.risks = Counter()
        self._attempt = self._evidence = 0
        self._repaired = set()

    def fail(self, invariant, words):
        self.world.failure = self.world.failure or f"Invariant {invariant}: {words}"

    def effects(self, stage):
        return [
            effect
            for each in self.world.providers.values()
            for effect in each.effects
            if effect.stage == stage
        ]

    def leaving(self, call):
        marker = self.sql(
            "SELECT 1 FROM reconcile_attempt a JOIN reconcile_stage s ON s.id = a.stage_id "
            "WHERE s.operation_id = ? AND s.name = ? AND a.number = ? AND a.reference = ?",
            *(call.operation_id, call.stage, call.attempt, call.reference),
        )
        if not marker or connection.connection.in_transaction:
            self.fail(2, f"a request of {call.stage} left with no committed marker.")

    def check(self):
        self._remedies()
        for stage in self.world.stages:
            if stage.provider:
                self._effects(stage)
            else:
                self._local(stage)
            self._looked_after(stage)
        self.world.work.check()
        if self.world.failure:
            raise Violation(self.world.failure)

    def _effects(self, stage):
        name = stage.name_in_ledger
        effects = self.effects(name)
        standing = [effect for effect in effects if effect.status != "failed"]
        if name in self.strayed or name in self.misjudged:
            return self._owned_up(stage, standing)
        if len(standing) > 1 + self.risks[name]:
            self.fail(1, f"{name} has {len(standing)} effects, and {self.risks[name]} risks were approved.")
        if stage.state == "done" and not any(effect.was_done for effect in effects):
            self.fail(4, f"{name} is done, and has had no effect.")
        if name[0] in self.forgotten:  # It is put in doubt only when it is about to be sent.
            return None
        # People know of an effect that they approved a risky redo in spite of.
        if len(standing) > self.risks[name] and (
            stage.state in ("failed", "cancelled", "ready", "waiting") or stage.concern == "missing"
        ):
            self.fail(4, f"{name} is {stage.state}, and {standing[0].id} stands.")

    def _owned_up(self, stage, standing):
        """What is still promised where an assumption broke: an effect that was reported is never hidden."""
        if not standing:
            return
        rows = self.sql(
            "SELECT provider_ref FROM reconcile_evidence WHERE stage_id = ? AND kind IN ('done', 'accepted')",
            stage.id,
        )
        reported = [effect for effect in standing if (effect.id,) in rows]
        name = stage.name_in_ledger
        if len(reported) > 1 + self.risks[name] and not stage.concern:
            self.fail(1, f"{name} has {len(reported)} reported effects, and no concern.")
        if (
            len(reported) > self.risks[name]
            and stage.state not in ("done", "accepted")
            and not stage.concern
            and name not in self.misjudged
        ):
            self.fail(4, f"{name} is {stage.state} with no concern, and {reported[0].id} was reported.")

    def _local(self, stage):
        if stage.name_in_ledger in self.world.work.local:
            ((count,),) = self.sql(
                "SELECT count(*) FROM local_effect WHERE reference = ?", repr(stage.name_in_ledger)
            )
            if stage.name_in_ledger not in self.misjudged and count != (stage.state == "done"):
                self.fail(1 if count > 1 else 4, f"local {stage.name} is {stage.state} with {count} effects.")

    def _looked_after(self, stage):
        scheduled = stage.due_at or stage.leased_until or stage.review_at
        siblings = {
            each.name: each.state for each in self.world.stages if each.operation_id == stage.operation_id
        }
        blocked = any(siblings[name] not in ("done", "cancelled") for name in stage.after.split())
        if not stage.concern and (stage.state in ("done", "cancelled") or scheduled or blocked):
            return
        cases = self.sql(
            "SELECT owner_id, closed_at, closed_by FROM reconcile_case WHERE stage_id = ? ORDER BY id",
            stage.id,
        )
        if not any(closed_by if closed_at else owner for owner, closed_at, closed_by in cases[-1:]):
            self.fail(
                3, f"{stage.name_in_ledger} is {stage.state} ({stage.concern}) with no next step or owner."
            )

    def _remedies(self):
        names = {stage.id: stage.name_in_ledger for stage in self.world.stages}
        markers = 'SELECT id, stage_id, "grant" FROM reconcile_attempt WHERE id > ? ORDER BY id'
        for number, stage_id, token in self.sql(markers, self._attempt):
            self._attempt, name = number, names[stage_id]
            if token:
                self.risks[name] += self._approved(name, "redo") == "may_duplicate"
                self._repaired.add(name)
                self.world.saw("redo")
            elif name[0] in self.world.work.adopted and name not in self._repaired:
                self.fail(5, f"adopted {name} was sent with no proposal.")
        rulings = (
            "SELECT id, stage_id FROM reconcile_evidence WHERE id > ? "
            "AND source = 'person' AND kind IN ('done', 'absent', 'rejected') ORDER BY id"
        )
        for number, stage_id in self.sql(rulings, self._evidence):
            self._evidence = number
            self._approved(names[stage_id], "record")
            self.world.saw("ruling")

    def _approved(self, name, action):
        """Uses up the approval that allows this, and returns the risk that it stated."""
        for seen in reversed(self.world.people.seen.values()):
            seconded = any(user != seen.proposer for user in seen.approved_by)
            usable = seconded and not seen.withdrawn and name not in seen.used
            if usable and seen.proposal.action == action and name in seen.risks:
                seen.used.add(name)
                return seen.risks[name]
        return self.fail(5, f"a {action} of {name} has no approval that is in force.")

    def restored(self):
        """Ids are given out again, so go on from those that the backup has."""
        self.forgotten = set(self.world.work.keys) - {
            key for (key,) in self.sql("SELECT key FROM reconcile_operation")
        }
        ((self._attempt,),) = self.sql("SELECT coalesce(max(id), 0) FROM reconcile_attempt")
        ((self._evidence,),) = self.sql("SELECT coalesce(max(id), 0) FROM reconcile_evidence")
