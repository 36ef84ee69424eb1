"""The invariants, judged on the providers' ledgers and on what people were seen to approve."""

from itertools import combinations
from math import inf

from reconcile.models import OperationRecord
from tests.simulation.ledger import UNFAMILIAR, Round

NO_EFFECT = ("failed", "cancelled", "ready", "waiting")


class Violation(BaseException):
    """Not an Exception, so that the code under test cannot take it for one of its own errors."""


class Judge:
    def __init__(self, world, invariants):
        self.world, self.sql, self.records = world, world.database.sql, world.records
        self.invariants = invariants
        self._excused = set()  # Pairs of effects. What was known when the second was sent does not change.
        self._told = {}

    def fail(self, invariant, words, kind="other"):
        if invariant in self.invariants and not self.world.failure:
            self.world.failure, self.world.kind = f"Invariant {invariant}: {words}", kind

    def effects(self, stage):
        models = self.world.providers.values()
        return [effect for model in models for effect in model.effects if effect.stage == stage]

    def check(self):
        for stage in self.world.stages:
            if stage.provider:
                standing = [effect for effect in self.effects(stage.name_in_ledger) if effect.stands]
                self._one_effect(standing)
                self._not_asked_anew(standing)
                self._true_state(stage, standing)
            else:
                self._local(stage)
            self._looked_after(stage)
        self._what_users_are_told()
        self.world.work.check()
        if self.world.failure:
            raise Violation(self.world.failure)

    # What may excuse a wrong belief.

    def untrue(self, effect, moment):
        """The declarations and rulings that were false of an effect that stands, by that moment."""
        untrue, send = set(effect.untrue), effect.send
        model = self.world.providers[effect.stage[1]]
        if effect.reference in model.forgotten_early:
            untrue.add("dedupes_for")
        if self._ruled_out_at(effect, moment) > -inf:
            untrue.add("ruling")
        if self.world.work.was_lost_with_its_key(effect):
            untrue.add("restore")
        reported = send.reported_at <= moment
        if "an error finished late" in effect.troubles and (send.lost_its_answer or not reported):
            untrue.add("lookup_lag")  # Nobody saw the error, so it is a request that landed late.
        if effect.extra and not (reported and len(send.answers) > 1):
            untrue |= {"lookup_lag", "provider_word"}  # Nobody saw that they speak of half the stage.
        if "a refusal of what it has" in effect.troubles:
            can_ask = model.looks_up and model.moves_money and not effect.extra
            if (
                not can_ask
                or send.took_a_refusal_for_a_retry
                or self.records.looked_up_at[effect.stage] > effect.at
                or self.records.lookups_given_up_at[effect.stage] > effect.at
            ):
                untrue.add("provider_word")
        return untrue

    def _ruled_out_at(self, effect, moment):
        rulings = self.records.rulings[effect.stage]
        return max(
            (at for at, kind in rulings if kind != "done" and effect.send.at <= at <= moment), default=-inf
        )

    def _arrivals(self, effect, for_a_proof=False):
        """When we were told that it stands. A proof falls even to a word that is unread or not understood."""
        words = effect.words_since_it_failed()
        if for_a_proof and effect.unreferenced:
            return [word.read_at for word in words]
        if for_a_proof:
            return [min(word.read_at, word.stored_at) for word in words]
        return [word.read_at for word in words if word.status != UNFAMILIAR]

    def excuses(self, effect, moment, *, for_a_proof=False):
        """Once the provider has told us that it stands, little is left of them."""
        untrue, words = self.untrue(effect, moment), effect.words_since_it_failed()
        arrivals = self._arrivals(effect, for_a_proof)
        heard_at = max((at for at in arrivals if at <= moment), default=None)
        if heard_at is None:
            return untrue
        left = {"replaceable"}
        if self._ruled_out_at(effect, moment) >= heard_at:
            left.add("ruling")
        if all(word.looked_up_at > moment or word.status == UNFAMILIAR for word in words):
            left.add("failures_are_final")  # Only a lookup shows which of two reports is the later.
        return untrue & left

    def risk_was_accepted(self, effect):
        """A person approved a later redo in spite of it."""
        return any(
            send.stage == effect.stage
            and send.round.risk == "may_duplicate"
            and send.round.began > effect.send.at
            for send in self.records.sends.values()
        )

    def _is_to_be_replaced(self, effect):
        """It is not what was asked for, and its stage declares that such a thing does no harm."""
        return effect.wrong and self.world.providers[effect.stage[1]].replaceable

    def is_a_forgotten_redo(self, effect):
        """A restore has lost it, and its fresh key or another effect's failure hides it."""
        if not (effect.send.forgotten and effect.send.round.risk):
            return False
        has_its_key = self.sql("SELECT 1 FROM reconcile_stage WHERE reference = ?", effect.reference)
        words = [word for other in self.effects(effect.stage) if other is not effect for word in other.words]
        return not has_its_key or any(word.status == "failed" for word in words)

    def _kind(self, effect, moment=inf):
        words = effect.words_since_it_failed()
        if any(word.stored_at <= moment < word.read_at for word in words):
            return "a webhook not yet read"
        return next(iter([*effect.troubles[::-1], *effect.send.troubles[::-1]]), "other")

    # Invariants 1 and 7.

    def _one_effect(self, standing):
        for pair in combinations(sorted(standing, key=lambda effect: effect.send.at), 2):
            first, second = pair
            if first.extra != second.extra or pair in self._excused:
                continue
            redo, both = second.send.round, f"{first.stage} has {first.id} and {second.id}"
            outlasted_its_key = "a stall that outlasted its key" in second.send.troubles
            if redo.began <= first.send.at:
                if not outlasted_its_key and not self._resend_is_excused(first, second.send.at):
                    self.fail(1, f"{both}, and nobody approved the second.", self._kind(first))
            elif redo.risk == "safe" and not (redo.proof == "deduplicated" and outlasted_its_key):
                excuses = self.excuses(first, redo.began, for_a_proof=True)
                if not excuses & redo.grounds:
                    self.fail(
                        7,
                        f"{both}, from a redo that was safe as {redo.proof} on {sorted(redo.grounds)}. "
                        f"What was false: {sorted(excuses)}.",
                        self._kind(first, redo.began),
                    )
            self._excused.add(pair)
            self.world.saw("second effect, excused")

    def _resend_is_excused(self, effect, moment):
        """What a restore forgot is sent as new once a lookup or a ruling says that it never happened."""
        wrongly_ruled_out = self.excuses(effect, moment) & {"lookup_lag", "retention", "ruling"}
        excuses = {"dedupes_for", "restore"}
        if effect.send.took_a_refusal_for_a_retry:
            excuses.add("provider_word")
        return excuses & self.untrue(effect, moment) or (effect.send.forgotten and wrongly_ruled_out)

    def _not_asked_anew(self, standing):
        for effect in standing:
            (key, name), redo = effect.stage, effect.send.round
            twin = self.world.work.twin_of(key)
            if redo.risk != "safe" or not twin or not self.world.work.is_what_was_asked_for(name):
                continue
            for other in self.effects((twin, name)):
                asked_at = max(other.send.round.began, self.records.started_at[twin])
                later = self.records.started_at[key] < asked_at < redo.began
                if other.stands and later and other.send.round.proposal != redo.proposal:
                    words = f"{effect.id}, from a redo that was safe as {redo.proof}, repeats {other.id}."
                    self.fail(7, words, "later work on the subject")

    # Invariant 2.

    def leaving(self, visit):
        call = visit.call
        marker = self.sql(
            "SELECT 1 FROM reconcile_attempt a JOIN reconcile_stage s ON s.id = a.stage_id "
            "WHERE s.operation_id = ? AND s.name = ? AND a.number = ? AND a.reference = ?",
            *(call.operation_id, call.stage, call.attempt, call.reference),
        )
        if not marker or self.world.database.in_transaction:
            self.fail(2, f"a request of {call.stage} left with no committed marker.")
        self.world.work.leaving(visit)

    # Invariant 3.

    def _looked_after(self, stage):
        self._not_blamed_for_the_key(stage)
        scheduled = stage.due_at or stage.leased_until or stage.review_at
        siblings = {
            each.name: each.state for each in self.world.stages if each.operation_id == stage.operation_id
        }
        blocked = any(siblings[name] not in ("done", "cancelled") for name in stage.after.split())
        blocked = blocked or self.world.work.is_waiting(stage)
        if not stage.concern and (stage.state in ("done", "cancelled") or scheduled or blocked):
            return
        if not any(self._cases("stage_id", stage.id)[-1:]):
            self.fail(
                3, f"{stage.name_in_ledger} is {stage.state} ({stage.concern}) with no next step or owner."
            )

    def _cases(self, column, row_id):
        """For each, whether it has an owner or was closed by a person."""
        found = f"SELECT owner_id, closed_at, closed_by FROM reconcile_case WHERE {column} = ? ORDER BY id"
        return [closed_by if closed_at else owner for owner, closed_at, closed_by in self.sql(found, row_id)]

    def _not_blamed_for_the_key(self, stage):
        name = stage.name_in_ledger
        if stage.state != "failed" or self.records.rulings[name] or self.effects(name):
            return
        sends = [send for send in self.records.sends.values() if send.stage == name]
        if sends and all(send.answers == [401] and not send.troubles for send in sends):
            self.fail(3, f"{name} was given up, and only our key was refused.", "a refused key")

    # Invariant 4.

    def _true_state(self, stage, standing):
        name, now = stage.name_in_ledger, self.world.clock.now
        effects = [effect for effect in self.effects(name) if not effect.extra]
        if stage.state == "done" and not any(effect.was_done for effect in effects):
            if not self._ruled(name, "done"):
                self.fail(4, f"{name} is done, and has had no effect.")
        elif stage.state in NO_EFFECT or stage.concern == "missing":
            for effect in standing:
                # Work that a restore forgot is put in doubt only when it is about to be sent.
                if name[0] in self.records.forgotten or (effect.extra and effects):
                    continue
                if self.is_a_forgotten_redo(effect) or self._is_to_be_replaced(effect):
                    continue
                if not self.excuses(effect, now) and not self.risk_was_accepted(effect):
                    self.fail(4, f"{name} is {stage.state}, and {effect.id} stands.", self._kind(effect))

    def _ruled(self, name, *kinds):
        return sum(kind in kinds for _, kind in self.records.rulings[name])

    def _local(self, stage):
        name = stage.name_in_ledger
        if name[1] not in self.world.work.local:
            return
        ((count,),) = self.sql("SELECT count(*) FROM local_effect WHERE reference = ?", repr(name))
        done = stage.state == "done"
        if count > done + self._ruled(name, "rejected") or count < done - self._ruled(name, "done"):
            self.fail(1 if count > 1 else 4, f"local {stage.name} is {stage.state} with {count} effects.")

    # Invariant 5.

    def approval_of(self, name, action):
        """Uses up the approval that allows this."""
        for seen in reversed(self.world.people.seen.values()):
            seconded = any(user != seen.proposer for user in seen.approved_by)
            usable = seconded and not seen.withdrawn and name not in seen.used
            allows = seen.proposal.action == action or (seen.proposal.action, action) == ("amend", "redo")
            if usable and allows and name in seen.labels:
                seen.used.add(name)
                return seen
        return self.fail(5, f"a {action} of {name} has no approval that is in force.")

    def redo_begins(self, name):
        now = self.world.clock.now
        if name[1] not in self.world.providers and self.world.seen["restore"]:
            return Round(now, "restored")  # A restore undoes a local redo, and brings its approval back.
        seen = self.approval_of(name, "redo")
        if seen is None:
            return Round(now)
        risk, proof, grounds = seen.labels[name]
        self.world.saw("redo")
        self.world.saw(f"redo as {proof if risk == 'safe' else risk}")
        twin = self.world.work.twin_of(name[0])
        asked_anew = twin and self.world.work.is_what_was_asked_for(name[1])
        if asked_anew and seen.approved_at < self.records.started_at[twin]:
            words = f"{name} was redone on an approval from before {twin} was asked for."
            self.fail(5, words, "later work on the subject")
        return Round(now, risk, proof, grounds, seen.proposal.id)

    def marked(self, send):
        if send.stage[0] in self.world.work.adopted and not send.round.risk:
            self.fail(5, f"adopted {send.stage} was sent with no proposal.")
        self.world.work.marked(send)

    # Invariant 8.

    def _what_users_are_told(self):
        now = self.world.clock.now
        for operation_id in dict.fromkeys(stage.operation_id for stage in self.world.stages):
            stages = tuple(stage for stage in self.world.stages if stage.operation_id == operation_id)
            known = [
                effect
                for stage in stages
                for effect in self.effects(stage.name_in_ledger)
                if effect.stands
                and any(at <= now for at in self._arrivals(effect))
                and not self.excuses(effect, now)
                and not self._is_to_be_replaced(effect)
            ]
            if not known or all(stage.state == "done" for stage in stages):
                continue
            if stages not in self._told:
                self._told[stages] = OperationRecord.objects.get(id=operation_id).user_status
            told, effect = self._told[stages], known[0]
            self.world.saw(f"user told {told}")
            if told in ("failed", "cancelled"):
                half_done = any(stage.state == "done" and stage.provider for stage in stages)
                words = f"the user of {effect.stage[0]} is told {told}, and we know that {effect.id} stands."
                self.fail(8, words, "half-done work" if half_done else self._kind(effect))
            elif self.world.work.has_case_elsewhere(effect.stage[0]):
                continue
            elif told not in ("processing", "undone") and not any(self._cases("operation_id", operation_id)):
                self.fail(8, f"{effect.stage[0]} is half done, and has no case.", "half-done work")

    # Invariant 9.

    def shown(self, name, proof, grounds):
        """A proof is true when it is made, whether or not a later check would stop its redo."""
        model, now = self.world.providers.get(name[1]), self.world.clock.now
        if model is None:
            return
        effects, label = self.effects(name), f"a redo of {name} is shown to be safe as {proof}"
        happened = {
            "refused": name in self.records.refused,
            "failed": any(word.status == "failed" for effect in effects for word in effect.words),
            "ruled_failed": self._ruled(name, "rejected"),
            "ruled_absent": self._ruled(name, "absent"),
            "replaceable": model.replaceable,
            "deduplicated": model.promises["dedupes_for"],
        }
        if not happened.get(proof, True):
            self.fail(9, f"{label}, and nothing of the kind happened.")
        has_open_error = model.promises["errors_stay_open"] and any(
            request.answered and request.send.stage == name and request.send.reported_at <= now
            for request in model.in_flight
            if not request.send.lost_its_answer
        )
        if has_open_error and "ruling" not in grounds:
            self.fail(9, f"{label}, and the provider is still working on a 5xx.", "an error finished late")
        visits = [visit for worker in self.world.workers for visit in worker.visits]
        if any(visit.send and visit.send.stage == name for visit in visits):
            self.fail(9, f"{label}, and a send of it is still running.", "a send still running")
        if self._was_done_anew(name):
            self.fail(9, f"{label}, and the same thing has been done anew.", "later work on the subject")
        for effect in effects:
            # These two proofs do not claim that there is no effect.
            allowed = proof == "deduplicated" or (effect.wrong and "replaceable" in grounds)
            if effect.stands and not allowed and not self.excuses(effect, now, for_a_proof=True) & grounds:
                self.fail(
                    9, f"{label} on {sorted(grounds)}, and {effect.id} stands.", self._kind(effect, now)
                )

    def _was_done_anew(self, stage):
        (key, name), work, started_at = stage, self.world.work, self.records.started_at
        twin = work.twin_of(key)
        if not twin or started_at[twin] <= started_at[key] or not work.is_what_was_asked_for(name):
            return False
        now = self.world.clock.now
        return any(effect.stands and not self.untrue(effect, now) for effect in self.effects((twin, name)))
