"""Two operators at the console. They act on pages that may be stale, and are sometimes wrong."""

from contextlib import suppress
from dataclasses import dataclass, field
from math import inf

from django.contrib.auth import get_user_model

from reconcile.access import roles
from reconcile.cases import controls, teams
from reconcile.errors import Refused
from reconcile.models import OperationRecord
from reconcile.models.cases import Case
from reconcile.models.proposals import Proposal
from reconcile.proposals import approvals, closing, policy, proposing

TEAM = "payments"


def hire():
    users = [get_user_model().objects.create_user(name) for name in ("first", "second")]
    for user in users:
        roles.give(user, "operator", "on-call", "approver")
    teams.set_up(TEAM, on_call=users[0], members=users)
    return users


@dataclass
class Seen:
    """A proposal as its page showed it, and what people then did. The judge trusts this, not our tables."""

    proposal: Proposal
    proposer: object
    digest: str
    labels: dict  # By stage: the risk, its proof, and the proof's grounds.
    approved_at: float = inf
    approved_by: list = field(default_factory=list)
    used: set = field(default_factory=set)
    withdrawn: bool = False


class People:
    def __init__(self, world, users):
        self.world, self.users, self.random = world, users, world.random
        self.seen, self.waiting = {}, []

    def propose(self, redo=0.7, outcome=""):
        world, user = self.world, self.random.choice(self.users)
        troubled = [stage for stage in world.stages if stage.state in ("unknown", "missing", "failed")]
        chosen = [stage for stage in troubled if self.random.random() < 0.8] or troubled or world.stages
        said = {"reason": "See the case.", "acknowledgement": policy.acknowledgement()}
        draft = Proposal.objects.filter(state="draft").first() if self.random.random() < 0.3 else None
        with suppress(Refused):
            if draft:
                proposal = proposing.submit(user, draft, **said)
            elif self.random.random() < redo:
                proposal = proposing.propose(user, [stage.id for stage in chosen], **said)
            else:
                stage = chosen[0]
                reading = {"outcome": outcome, "provider_ref": ""} if outcome else self._reading(stage)
                proposal = proposing.propose(user, [stage.id], "record", reading, **said)
            self.open_page(proposal, user, is_fresh=not draft)

    def _reading(self, stage):
        """What the provider's own dashboard shows just now. It cannot show a request that is on its way."""
        effects = self.world.judge.effects(stage.name_in_ledger)
        found = next((each for each in effects if each.status == "done" and not each.extra), None)
        truth = "done" if found else "" if any(each.stands for each in effects) else "absent"
        outcome = (
            truth
            if truth and self.random.random() < 0.6
            else self.random.choice(["done", "absent", "failed"])
        )
        shown = found or next((each for each in effects if not each.extra), None)
        named = shown and (found or outcome == "failed") and self.random.random() < 0.4
        return {"outcome": outcome, "provider_ref": shown.id if named else ""}

    def open_page(self, proposal, user, is_fresh):
        names = {stage.id: stage.name_in_ledger for stage in self.world.stages}
        labels = {
            names[item.stage_id]: (
                item.risk,
                item.risk_why,
                frozenset(ground["on"] for ground in item.grounds),
            )
            for item in proposal.items.filter(ended_at=None)
        }
        unsent = [stage.name_in_ledger for stage in self.world.stages if stage.state in ("ready", "waiting")]
        for name, (risk, proof, grounds) in labels.items():
            is_a_redo = proposal.action == "redo" or (proposal.action == "amend" and name not in unsent)
            if is_a_redo and risk == "safe" and is_fresh:  # A draft was labelled earlier.
                self.world.judge.shown(name, proof, grounds)
        seen = Seen(proposal, user, proposing.digest_of(proposal), labels)
        self.seen[proposal.id] = seen
        self.waiting.append(seen)
        shown = {name: (risk, proof, sorted(grounds)) for name, (risk, proof, grounds) in labels.items()}
        self.world.say(f"  proposal {proposal.id}: {proposal.action} {proposal.params} {shown}")

    def approve(self):
        if not self.waiting:
            return
        seen = self.random.choice([*self.waiting, *self.waiting[-1:] * 4])
        other = next(user for user in self.users if user != seen.proposer)
        user = seen.proposer if self.random.random() < 0.1 else other
        if user == other and self.random.random() < 0.8:  # Otherwise the page stays open, for a second click.
            self.waiting.remove(seen)
        seen.approved_by.append(user)  # Beforehand: a crash may come after the commit.
        try:
            approvals.approve(user, seen.proposal, seen.digest, policy.acknowledgement())
        except Refused as refusal:
            seen.approved_by.pop()
            self.world.say(f"  refused: {refusal}")
        else:
            seen.approved_at = min(seen.approved_at, self.world.clock.now)

    def withdraw(self):
        seen = self.random.choice(list(self.seen.values()))
        act = self.random.choice([approvals.revoke, approvals.stop, approvals.reject])
        with suppress(Refused):
            act(self.random.choice(self.users), seen.proposal, "No.")
            seen.withdrawn = True
            self.world.say(f"  {act.__name__} proposal {seen.proposal.id}")

    def look_up(self):
        with suppress(Refused):
            controls.look_up_now(self.users[0], [self.random.choice(self.world.stages).id])

    def cancel(self):
        stage = self.random.choice(self.world.stages)
        named = [stage.name] if stage.provider and self.random.random() < 0.4 else ()
        with suppress(Refused):
            controls.cancel(
                self.users[0], OperationRecord.objects.get(id=stage.operation_id), "Unwanted.", named
            )

    def close(self):
        with suppress(Refused):
            closing.close_cases(self.users[0], Case.objects.open(), "Seen.")
