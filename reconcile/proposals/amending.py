"""A proposal to correct an operation's input. It holds every stage that will run with the correction."""

import json
from copy import copy
from dataclasses import dataclass
from typing import Any

from reconcile import conf
from reconcile.access import permissions
from reconcile.access.masking import Mask
from reconcile.access.permissions import User
from reconcile.access.refusals import Refusal
from reconcile.cases import triage, wording
from reconcile.core import amendments
from reconcile.core.identity import canonical
from reconcile.core.proofs import Assessment
from reconcile.core.states import REDOABLE, Risk, State
from reconcile.db import clock
from reconcile.engine import amend, redo
from reconcile.engine.batch import StageBatch
from reconcile.engine.situations import money_of
from reconcile.engine.timeouts import apply_timeouts
from reconcile.models import OperationRecord, Stage
from reconcile.models.proposals import Item, Proposal
from reconcile.proposals import actions, items, policy
from reconcile.proposals.items import Status
from reconcile.proposals.preview import Exclusion, Preview, is_blocked

_UNSENT = (State.WAITING, State.READY)


@dataclass(frozen=True)
class Difference:
    field: str
    before: str
    after: str


def why_not_amend(user: User, record: OperationRecord) -> Refusal:
    if why := permissions.why_not_in(user, "propose", record.tenant):
        return why
    if not (record.definition and record.definition.amendable):
        return wording.refusal("not_amendable")
    if record.abandoned_at:
        return wording.refusal("abandoned")
    stages = stages_of(record)
    if held := triage.in_a_proposal([stage.id for stage in stages]):
        return wording.refusal("in_proposal" if "in_proposal" in held.values() else min(held.values()))
    return wording.refusal("" if assess(stages)[0] else "nothing_to_amend")


def stages_of(record: OperationRecord) -> list[Stage]:
    return list(record.stages.order_by("position"))


def assess(stages: list[Stage]) -> tuple[dict[Stage, Assessment], list[Exclusion]]:
    """Of all the stages of one operation: those that may run with other input, and why the rest may not."""
    time, siblings = clock.time_now(), {stage.name: stage for stage in stages}
    assessor = redo.Assessor(stages, time, states=(*REDOABLE, *_UNSENT))
    chosen: dict[Stage, Assessment] = {}
    excluded = []
    for stage in stages:
        code = _obstacle(stage, assessor)
        if not code and stage.state in REDOABLE and is_blocked(stage, siblings, {each.id for each in chosen}):
            code = "blocked"
        if code:
            excluded.append(Exclusion(stage.id, stage, code))
        else:
            chosen[stage] = _proof(stage, assessor)
    return chosen, excluded


def _obstacle(stage: Stage, assessor: redo.Assessor) -> str:
    if stage.definition is None or stage.state == State.DONE:
        return "is_done" if stage.definition else "unreadable"
    if stage.operation.abandoned_at:  # An undo keeps the input of what it undoes.
        return "abandoned"
    if stage.facts.cancelled or stage.state == State.CANCELLED:
        return "cancelled"
    if stage.state in REDOABLE and (code := redo.redo_obstacle(stage, assessor.time)):
        return code
    if stage.state in _UNSENT and stage.expires_at and stage.expires_at.timestamp() <= assessor.time:
        return "expired"
    may_be_sent = stage.state in _UNSENT or (stage.state in REDOABLE and stage.concern)
    return "" if may_be_sent and _proof(stage, assessor).shows_no_effect else "may_stand"


def _proof(stage: Stage, assessor: redo.Assessor) -> Assessment:
    is_untouched = stage.state in _UNSENT and not stage.facts.has_history
    return Assessment(Risk.SAFE, "not_sent") if is_untouched else assessor.risk(stage)


def preview(user: User, record: OperationRecord, given: Any) -> Preview:
    permissions.require(why_not_amend(user, record))
    assert record.definition is not None
    current, stages = record.current_input, stages_of(record)
    changes = amendments.amendment_for(current, _storable(given), record.definition.amendable)
    corrected = _storable(amendments.amended(current, [changes]))
    chosen, excluded = assess(stages)
    if not changes and all(stage.facts.amendments == record.times_amended for stage in chosen):
        permissions.require(wording.refusal("no_difference"))
    made = []
    for stage, proof in chosen.items():
        assert stage.definition is not None
        item = items.item_for(stage, proof.risk, proof.why, proof.grounds)
        vars(item).update(money_of(stage.definition, corrected))
        made.append(item)
    # A stage that missed an earlier amendment gets that too, so the approver must see it.
    shown_from = min(stage.facts.amendments for stage in chosen)
    params = {"changes": changes, "follows": record.times_amended, "shown_from": shown_from}
    proposal = items.sum_up(Proposal(action=actions.AMEND, params=params), made)
    proposal.digest = items.digest(proposal, made)
    proposal.requires = policy.requirements(proposal, proposal.totals)
    return Preview(proposal, made, excluded)


def _storable(value: Any) -> Any:
    options = conf.options()
    return json.loads(canonical(value, options.max_input_bytes, options.max_input_depth))


def as_proposed(proposal: Proposal, record: OperationRecord) -> OperationRecord:
    """A copy of the record, as it is once the proposal has been carried out."""
    proposed = copy(record)
    if proposal.params:  # Erasure empties them.
        earlier = (record.amendments or [])[: proposal.params["follows"]]
        proposed.amendments = [*earlier, proposal.params["changes"]]
    return proposed


def differences(record: OperationRecord, since: int = 0) -> list[Difference]:
    """What its later amendments changed. A change to a masked field shows, though its values do not."""
    before, after, mask = record.input_after(since), record.current_input, Mask(record)
    sides = [mask.hidden if mask.everything else mask.json(side) for side in (before, after)]
    return [
        Difference(mask.text(".".join(path)), *(_printed(side, path, mask) for side in sides))
        for path in amendments.differences(before, after)
    ]


def _printed(value: Any, path: amendments.Path, mask: Mask) -> str:
    for name in path:
        value = value.get(mask.text(name), "") if isinstance(value, dict) else value
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def carry_out(batch: StageBatch, proposal: Proposal, held: list[Item]) -> None:
    """All of it or none: the approver judged the stages together."""
    assert proposal.operation_id
    record, actor = batch.operations[proposal.operation_id], proposal.proposer_name
    stages = list(batch.stages_of[record.id].values())
    for stage in stages:
        if stage.definition:
            apply_timeouts(batch, stage)
    obstacles, causes = {left.stage_id: left.code for left in assess(stages)[1]}, []
    for item in held:
        stage = batch.stages[item.stage_id or 0]
        changed = items.what_changed(proposal, stage, batch.now) if stage.revision != item.revision else ""
        causes.append(changed or obstacles.get(stage.id))
    if any(causes) or proposal.params.get("follows") != record.times_amended:
        for item, why in zip(held, causes, strict=True):
            item.state_after = batch.stages[item.stage_id or 0].state
            items.end(item, Status.DROPPED, why or "sibling_changed", batch.now)
        return
    amend.add(batch, record, proposal.params["changes"])
    for item in held:
        stage, item.granted_at = batch.stages[item.stage_id or 0], batch.now
        if stage.state in _UNSENT:
            amend.give(batch, stage, actor)
            item.state_after = stage.state
            items.end(item, Status.RECORDED, "will_have_it", batch.now)
            continue
        if code := items.grant(batch, proposal, item, amendments=record.times_amended):
            items.end(item, Status.DROPPED, code, batch.now)
