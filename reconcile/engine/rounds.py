"""Sending an approved redo: the last check of its proof, and the round of attempts that it opens."""

from reconcile.core import proofs
from reconcile.core.effects import REVERSED
from reconcile.core.facts import AttemptResult
from reconcile.core.states import Risk, Source
from reconcile.engine import evidence, listeners
from reconcile.engine.batch import RISKIER, EvidenceKind, StageBatch
from reconcile.engine.redo import Assessor
from reconcile.engine.situations import derived_reference, money_of
from reconcile.models import Stage


def check_again(batch: StageBatch, stages: list[Stage]) -> None:
    """In the transaction that would send them: drop each grant whose proof or whose authority has fallen."""
    if not stages:
        return
    evidence.take_locked(batch, evidence.unread(stages))
    tokens = {stage: stage.facts.grant.token for stage in stages if stage.facts.grant}
    refused = {
        token: why for check in listeners.redo_checks for token, why in check([*tokens.values()]).items()
    }
    assessor = Assessor(tokens, batch.time)
    for stage, token in tokens.items():
        risk = assessor.risk(stage).risk
        if token in refused:
            batch.drop_grant(stage, refused[token])
        elif stage.facts.grant and stage.facts.grant.risk == Risk.SAFE and risk != Risk.SAFE:
            batch.drop_grant(stage, RISKIER)


def next_reference(batch: StageBatch, stage: Stage) -> str:
    """The reference that a redo would take, or "" if it would keep the present one."""
    return (
        _reference(stage, stage.facts.key_generation + 1)
        if proofs.earns_fresh_key(batch.situation(stage))
        else ""
    )


def forgotten_reference(stage: Stage) -> str:
    """Where a redo that a restore has lost would be: under the first later key with no failure known."""
    key = stage.facts.key_generation + 1
    while _has_only_failures(stage, _reference(stage, key)):
        key += 1
    return _reference(stage, key)


def failed_references(stage: Stage) -> tuple[str, ...]:
    """Those under which only failures are known, if the stage's lookup can search by reference."""
    assert stage.definition is not None
    if stage.definition.policy.lookup_lag is None:
        return ()
    references = sorted(stage.facts.effects.keys() - stage.facts.mismatched.keys())
    return tuple(reference for reference in references if _has_only_failures(stage, reference))


def _has_only_failures(stage: Stage, reference: str) -> bool:
    found = stage.facts.effects_under(reference).values()
    return bool(found) and all(flags & REVERSED for flags in found)


def _reference(stage: Stage, key: int) -> str:
    return derived_reference(stage.operation.identity, stage.operation.input_digest, stage.name, key)


def open_round(batch: StageBatch, stage: Stage) -> str:
    """Use the grant up. Returns its token."""
    facts, granted, fresh_reference = stage.facts, stage.facts.grant, next_reference(batch, stage)
    assert granted is not None
    facts.risked = granted.risk == Risk.MAY_DUPLICATE
    facts.risks += facts.risked
    facts.waived = list(facts.standing(stage.reference))
    if stage.provider_ref:
        batch.add_alias(stage, stage.provider_ref, stage.reference)
    facts.close_rulings()
    if facts.granted_amendments:
        take_input(batch, stage, facts.granted_amendments, Source.ENGINE)
    if fresh_reference:
        take_fresh_key(batch, stage)
    stage.provider_ref, stage.result = "", {}
    facts.round, facts.grant, facts.retry_at = facts.round + 1, None, 0
    batch.changes[stage.id].grant_ended = (granted.token, listeners.SENT)
    return granted.token


def take_fresh_key(batch: StageBatch, stage: Stage) -> None:
    facts = stage.facts
    batch.add_alias(stage, stage.reference, stage.reference)
    facts.key_generation, facts.key_start = facts.key_generation + 1, len(facts.sends)
    facts.unnamed_try, facts.own_keys = False, []
    facts.present_at = facts.done_at = facts.absent_at = facts.only_failures_at = 0
    if facts.restored:
        facts.restored.verdict, facts.restored.keyed = AttemptResult.NOT_SENT, True
    stage.reference = _reference(stage, facts.key_generation)


def take_input(batch: StageBatch, stage: Stage, amendments: int, source: str, actor: str = "") -> None:
    """Follow with `take_fresh_key`, unless the stage has no history."""
    facts = stage.facts
    assert stage.definition is not None
    if facts.has_history:
        facts.earlier_input = sorted({*facts.earlier_input, *facts.effects, stage.reference})
    facts.weighing["amendments_before"] = facts.amendments
    facts.amendments, facts.granted_amendments = amendments, 0
    if money := money_of(stage.definition, stage.input):
        vars(stage).update(money)
        Stage.objects.filter(id=stage.id).update(**money)
    batch.evidence_row(stage, EvidenceKind.AMENDED, source, "", actor=actor[:200])
