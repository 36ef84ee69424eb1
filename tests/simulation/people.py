"""Two operators at the console. They act on pages that may be stale, and are sometimes wrong."""

from contextlib import suppress
from dataclasses import dataclass, field

from django.contrib.auth import get_user_model

from reconcile.cases import approvals, controls, policy, proposals, roles, teams, triage
from reconcile.errors import Refused
from reconcile.models import OperationRecord
from reconcile.models.cases import Case
from reconcile.models.proposals import Proposal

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
    risks: dict  # By stage.
    approved_by: list = field(default_factory=list)
    used: set = field(default_factory=set)
    withdrawn: bool = False


class People:
    def __init__(self, world, users):
        self.world, self.users, self.random = world, users, world.random
        self.seen, self.waiting = {}, []

    def propose(self):
        world, user = self.world, self.random.choice(self.users)
        troubled = [stage for stage in world.stages if stage.state in ("unknown", "missing", "failed")]
        chosen = [stage for stage in troubled if self.random.random() < 0.8] or troubled or world.stages
        said = {"reason": "See the case.", "acknowledgement": policy.acknowledgement()}
        draft = Proposal.objects.filter(state="draft").first() if self.random.random() < 0.3 else None
        with suppress(Refused):
            if draft:
                proposal = proposals.submit(user, draft, **said)
            elif self.random.random() < 0.7:
                proposal = proposals.propose(user, [stage.id for stage in chosen], **said)
            else:
                stage = chosen[0]
                proposal = proposals.propose(user, [stage.id], "record", self._reading(stage), **said)
            self._open_page(proposal, user)

    def _reading(self, stage):
        """What the provider's own dashboard shows just now. It cannot show a request that is on its way."""
        judge = self.world.judge
        effects = judge.effects(stage.name_in_ledger)
        found = next((each for each in effects if each.status == "done"), None)
        truth = "done" if found else "" if any(each.status == "accepted" for each in effects) else "absent"
        outcome = (
            truth
            if truth and self.random.random() < 0.85
            else self.random.choice(["done", "absent", "failed"])
        )
        if outcome != truth or self.world.may_yet_land(stage.name_in_ledger):
            judge.misjudged.add(stage.name_in_ledger)
        named = found and outcome == "done" and self.random.random() < 0.5
        return {"outcome": outcome, "provider_ref": found.id if named else ""}

    def _open_page(self, proposal, user):
        names = {stage.id: stage.name_in_ledger for stage in self.world.stages}
        items = self.world.database.sql(
            "SELECT stage_id, risk FROM reconcile_item WHERE proposal_id = ? AND ended_at IS NULL",
            proposal.id,
        )
        seen = Seen(
            proposal, user, proposals.digest_of(proposal), {names[each]: risk for each, risk in items}
        )
        self.seen[proposal.id] = seen
        self.waiting.append(seen)
        self.world.say(f"  proposal {proposal.id}: {proposal.action} {proposal.params} {seen.risks}")

    def approve(self):
        seen = self.random.choice(self.waiting)
        other = next(user for user in self.users if user != seen.proposer)
        user = seen.proposer if self.random.random() < 0.15 else other
        if user == other and self.random.random() < 0.8:  # Otherwise the page stays open, for a second click.
            self.waiting.remove(seen)
        seen.approved_by.append(user)  # Beforehand: a crash may come after the commit.
        try:
            approvals.approve(user, seen.proposal, seen.digest, policy.acknowledgement())
        except Refused as refusal:
            seen.approved_by.pop()
            self.world.say(f"  refused: {refusal}")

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
            triage.close(self.users[0], Case.objects.open(), "Seen.")
