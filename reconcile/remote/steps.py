"""Handing a step to another service, and recording what it says came of it."""

import hashlib
import json
import secrets
from dataclasses import dataclass
from typing import TYPE_CHECKING

from django.db import transaction

from reconcile import conf, logs
from reconcile.core import registry
from reconcile.core.calls import Call
from reconcile.core.states import Step
from reconcile.db import clock
from reconcile.engine import claims, on_change, results
from reconcile.engine.interpret import Observed, interpret
from reconcile.engine.steps import ClaimedStep
from reconcile.errors import Refused
from reconcile.models import Stage
from reconcile.models.api import Claim, Token
from reconcile.providers.http.exchanges import Exchange
from reconcile.remote import reported_logs
from reconcile.worker import debugging, resolving
from reconcile.worker.perform import ask_if_wanted

if TYPE_CHECKING:  # Every process imports this module, and most have no need of pydantic.
    from reconcile.remote.reports import Report

MAX_REPORTS = 20


@dataclass(frozen=True)
class Claimed:
    id: str
    step: ClaimedStep


def claim(token: Token, stage_id: int, step: str) -> Claimed | float | None:
    """Returns the claim, or the seconds to wait before asking again, or None if there is no such step.

    A claim is never handed out twice, because the service may have acted on the first reply.
    """
    with transaction.atomic():
        claimed = claims.claim_stage(stage_id, step=step, remote=True, worker=str(token))
        if not isinstance(claimed, ClaimedStep):
            return claimed
        row = Claim.objects.create(
            id=f"claim_{secrets.token_hex(16)}",
            stage_id=claimed.stage_id,
            step=claimed.step,
            attempt=claimed.call.attempt,
            reference=claimed.call.reference,
            next_reference=claimed.next_reference,
            began=claimed.began,
            lease=claimed.lease,
            probe=claimed.probe,
        )
    clock.sleep(claimed.slot - clock.ticks())  # The rate limit's permit may be a moment ahead.
    if not_made := resolving.resolve(claimed):
        results.report(not_made)
        return None
    if claimed.step == Step.SEND and (instead := ask_if_wanted(claimed, claimed.call)):
        results.report(debugging.explain(interpret(claimed, instead)))
        return None
    return Claimed(row.id, claimed)


def report(claim_id: str, stage: Stage, said: "Report") -> None:
    """A report may come late, or twice. A repeat is dropped, and anything new is evidence."""
    told = said.model_dump(exclude={"traceback", "requests"})
    digest = hashlib.sha256(json.dumps(told, sort_keys=True).encode()).hexdigest()[:16]
    with transaction.atomic():
        row = Claim.objects.select_for_update().get(id=claim_id)
        if digest in row.reports:
            return
        if len(row.reports) >= MAX_REPORTS:
            raise Refused(f"This claim has had {MAX_REPORTS} different reports, which is the limit.")
        claimed = _claimed_step(row, stage)
        result = interpret(claimed, _observed(claimed, said, repeated=bool(row.reports)))
        result.log = debugging.log_of(claimed, reported_logs.exchanges(said), said.traceback or "")
        results.report(result)
        row.reports.append(digest)
        row.save(update_fields=["reports"])
    logs.event(
        row.step,
        operation=stage.operation.name,
        operation_id=stage.operation_id,
        stage=stage.name,
        provider=stage.provider,
        attempt=row.attempt,
        outcome=said.outcome,
        request_id=said.request_id,
        took_ms=result.took_ms,
    )


def _claimed_step(row: Claim, stage: Stage) -> ClaimedStep:
    assert stage.definition is not None
    work = {**on_change.work_of(stage, {}), "reference": row.reference}
    return ClaimedStep(
        stage.id,
        row.step,
        stage.definition,
        Call(**work, attempt=row.attempt),
        lane=stage.operation.lane,
        began=row.began,
        lease=row.lease,
        slot=0,
        deadline=0,
        max_requests=0,
        probe=row.probe,
        next_reference=row.next_reference,
        account_id=stage.tenant_account,
    )


def _observed(claimed: ClaimedStep, said: "Report", repeated: bool) -> Observed:
    took = clock.time_now() - claimed.began
    return Observed(
        said.outcomes(claimed.step),
        {claimed.next_reference: [said.next_outcome.as_outcome()]} if said.next_outcome else {},
        exchanges=[Exchange(is_write=True, by_sdk=True, left=True)],  # A claim is a permit for one request.
        took_ms=max(round(took * 1000), 0),
        late=took > claimed.definition.policy.deadline + conf.options().lease_grace,
        repeated=repeated,
    )


def forget_old_claims(at_once: int = 5000) -> bool:
    """Returns True if there may be more to delete."""
    if not any(stage.remote for stage in registry.handlers.values()):
        return False
    old = Claim.objects.filter(began__lt=clock.time_now() - conf.api().keep_claims)
    return Claim.objects.filter(id__in=old.values("id")[:at_once]).delete()[0] == at_once
