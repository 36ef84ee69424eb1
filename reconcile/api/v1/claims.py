"""Claiming a step, and reporting its outcome."""

import math
from typing import Annotated, Any

from django.http import HttpRequest, HttpResponse
from ninja import Path, Router, Status

from reconcile.access.masking import Mask
from reconcile.api.problems import Kind, Problem
from reconcile.api.v1 import access, shapes, showing
from reconcile.api.v1.operations import Id
from reconcile.core.states import State
from reconcile.db import clock
from reconcile.models import Stage
from reconcile.models.api import Claim, Token
from reconcile.remote import callbacks, polling, steps
from reconcile.remote.reports import Report

router = Router(tags=["claims"], auth=access.Bearer(Token.Scope.WORK))

Name = Annotated[str, Path(pattern=shapes.NAME)]  # type: ignore[operator]


def _handed(claimed: steps.Claimed) -> Any:
    step = claimed.step
    work = callbacks.work_of(step.call, step.step, step.deadline - clock.ticks())
    return Status(201, {"id": claimed.id, "next_reference": step.next_reference, **work})


@router.post("/operations/{id}/stages/{stage}/claim", response={201: shapes.Claim}, operation_id="claim")
def claim_a_stage(
    request: HttpRequest,
    id: Id,
    stage: Name,
    body: shapes.ClaimStage = shapes.ClaimStage(),  # noqa: B008
) -> Any:
    """Commits the send marker and returns the reference. Make the call only after a 201. Scope: work."""
    token = access.token_of(request)
    row = access.stages(token).filter(operation_id=id, name=stage).first()
    if row is None:
        raise Problem(Kind.NOT_FOUND, f"There is no stage {stage!r} of operation {id} within reach.")
    claimed = steps.claim(token, row.id, body.step)
    if isinstance(claimed, steps.Claimed):
        return _handed(claimed)
    row.refresh_from_db()
    if claimed is None:
        raise Problem(Kind.NOT_CLAIMABLE, _why_not(row, body.step), state=row.state)
    detail = "It is not due, or a pause or the provider's limits hold it back. Claim it again later."
    raise Problem(Kind.NOT_YET, detail, retry_after=claimed, state=row.state)


def _why_not(stage: Stage, step: str) -> str:
    if stage.definition is None:
        return "This release does not know the stage."
    if not stage.definition.remote:
        return "Reconcile's own workers run this stage."
    if stage.state == State.SENDING:
        return "It has been claimed. If that reply was lost, do not send: the stage will be looked up."
    return f"The stage is {stage.state}, and has no {step} for a service to make."


@router.post("/claims", response={201: shapes.Claim, 204: None}, operation_id="poll")
def claim_the_next_step(request: HttpRequest, body: shapes.Poll = shapes.Poll()) -> Any:  # noqa: B008
    """Any due send, retry, approved redo or lookup. With none, 204 and a Retry-After. Scope: work."""
    claimed = polling.claim_next(access.token_of(request), body.operations, body.stages, body.steps)
    if isinstance(claimed, steps.Claimed):
        return _handed(claimed)
    return HttpResponse(status=204, headers={"Retry-After": str(math.ceil(claimed))})


@router.post("/claims/{claim}/outcome", response=shapes.Stage, operation_id="report")
def report_an_outcome(request: HttpRequest, claim: Name, body: Report) -> Any:
    """Safe to repeat, and still taken after the claim has lapsed. Scope: work."""
    claimed = Claim.objects.filter(id=claim).values("stage_id")
    row = access.stages(access.token_of(request)).filter(id__in=claimed).first()
    if row is None:
        raise Problem(Kind.NOT_FOUND, "There is no such claim within this token's reach.")
    if row.definition is None:
        raise Problem(Kind.UNAVAILABLE, "This release does not know the stage. Report again.", retry_after=5)
    mask = Mask(row.operation)
    steps.report(claim, row, body)
    row.refresh_from_db()
    return showing.stage(row, mask)
