"""What a proposal would cover, and what it would leave out and why. It changes nothing."""

from dataclasses import dataclass
from typing import Any

from django.utils.translation import gettext as _

from reconcile import conf
from reconcile.access import permissions
from reconcile.access.permissions import User
from reconcile.cases import controls, locks, triage, wording
from reconcile.core.identity import checked_text
from reconcile.core.proofs import Assessment
from reconcile.core.states import Risk, State
from reconcile.db import clock
from reconcile.engine import amend, redo
from reconcile.errors import Refused
from reconcile.models import Stage
from reconcile.models.proposals import Item, Proposal
from reconcile.proposals import actions, items, policy, rulings

Siblings = dict[str, Stage]
OUTCOMES = ("done", "absent", "failed")


@dataclass(frozen=True)
class Exclusion:
    stage_id: int
    stage: Stage | None  # None if it was purged.
    code: str

    @property
    def why(self) -> str:
        return wording.why(self.code)


@dataclass(frozen=True)
class Preview:
    proposal: Proposal  # Unsaved, as are the items.
    items: list[Item]
    excluded: list[Exclusion]

    @property
    def stage_ids(self) -> list[int]:
        return [item.stage_id for item in self.items if item.stage_id]

    @property
    def needs_acknowledgement(self) -> bool:
        """With no approver to accept the risk of a duplicate, the proposer must."""
        return self.proposal.risk == Risk.MAY_DUPLICATE and not self.proposal.requires

    def __getattr__(self, name: str) -> Any:
        if name in ("action", "params", "count", "digest", "requires", "risk", "totals"):
            return getattr(self.proposal, name)
        raise AttributeError(name)


def checked_params(action: str, params: dict[str, Any] | None) -> dict[str, Any]:
    if action not in (actions.REDO, actions.RECORD):
        raise Refused(_("A proposal on stages is to redo them, or to record their outcome."))
    if action == actions.REDO:
        return {}
    outcome, provider_ref = (params or {}).get("outcome"), (params or {}).get("provider_ref")
    if outcome not in OUTCOMES:
        raise Refused(_("Choose the outcome to record: done, absent or failed."))
    provider_ref = "" if outcome == "absent" else checked_text(provider_ref, "provider's id").strip()
    amount = (params or {}).get("amount")
    if amount is not None and outcome != "done":
        raise Refused(_("An amount goes only with something that happened."))
    if amount is not None and type(amount) is not int:
        raise Refused(_("An amount is a whole number of minor units."))
    return {"outcome": outcome, "provider_ref": provider_ref} | ({} if amount is None else {"amount": amount})


def obstacle(stage: Stage, siblings: Siblings, action: str, params: dict[str, Any], time: float) -> str:
    """Why the stage cannot be in such a proposal, or "". Makes no query."""
    if action == actions.RECORD:
        return rulings.obstacle(stage, siblings, params, time)
    code = redo.redo_obstacle(stage, time)
    if code == "not_redoable" and stage.state == State.DONE:
        return "is_done"
    if not code and amend.is_behind(stage, time):
        return "amended"
    return code or ("" if stage.concern else "settling")


def is_blocked(stage: Stage, siblings: Siblings, coming: set[int]) -> bool:
    """Whether the stage waits for one that nothing will finish. The ids in `coming` will be redone."""
    for earlier in (siblings[name] for name in stage.after.split()):
        if earlier.state == State.DONE:
            continue
        stuck = earlier.state == State.CANCELLED or (earlier.concern and not earlier.facts.grant)
        if (stuck and earlier.id not in coming) or is_blocked(earlier, siblings, coming):
            return True
    return False


def siblings_of(stages: list[Stage]) -> dict[int, Siblings]:
    found: dict[int, Siblings] = {stage.operation_id: {} for stage in stages}
    others = Stage.objects.filter(operation_id__in=list(found)).exclude(id__in=locks.ids_of(stages))
    for stage in [*stages, *others]:
        found[stage.operation_id][stage.name] = stage
    return found


def preview(
    user: User, stages: locks.Selection, action: str = actions.REDO, params: dict[str, Any] | None = None
) -> Preview:
    permissions.require(permissions.why_not(user, "view"))
    params, limit = checked_params(action, params), conf.approvals().max_stages
    ids = locks.ids_of(stages, limit + 1)
    found = controls.visible_stages(user, ids, limit)
    if params.get("provider_ref") and len(found) > 1:
        raise Refused(_("A provider's id names one effect, so it can be recorded for one stage only."))
    siblings, held, time = siblings_of(found), triage.in_a_proposal(ids), clock.time_now()
    chosen: dict[int, Item] = {}
    excluded = [Exclusion(gone, None, "gone") for gone in sorted(set(ids) - {stage.id for stage in found})]
    coming: set[int] = set()
    assessor = redo.Assessor(found if action == actions.REDO else (), time)
    for stage in found:  # Earlier stages come first.
        code = obstacle(stage, siblings[stage.operation_id], action, params, time)
        code = held.get(stage.id, code)
        if not code and action == actions.REDO and is_blocked(stage, siblings[stage.operation_id], coming):
            code = "blocked"
        if code:
            excluded.append(Exclusion(stage.id, stage, code))
        else:
            risk = assessor.risk(stage) if action == actions.REDO else Assessment(Risk.SAFE, "by_hand")
            chosen[stage.id] = items.item_for(stage, risk.risk, risk.why, risk.grounds)
            coming.add(stage.id)
    proposal = items.sum_up(Proposal(action=action, params=params), list(chosen.values()))
    proposal.digest = items.digest(proposal, chosen.values())
    proposal.requires = policy.requirements(proposal, proposal.totals)
    return Preview(proposal, list(chosen.values()), excluded)
