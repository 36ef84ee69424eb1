"""Listing, assigning and proposing on cases, and drafting. No route approves: that stays with people.

A token acts as its owner, within both their limits. So the owner is the proposer, and cannot approve.
"""

from datetime import datetime
from typing import Annotated, Any, Literal

from django.db import transaction
from django.db.models import OuterRef, QuerySet, Subquery
from django.http import HttpRequest
from django.urls import reverse
from ninja import Query, Router, Status
from pydantic import BaseModel, Field

from reconcile.access import audit_trail, permissions
from reconcile.access.masking import Mask
from reconcile.api.problems import Kind, Problem
from reconcile.api.v1 import access, shapes, showing
from reconcile.api.v1.operations import Id
from reconcile.cases import routing, triage, wording
from reconcile.errors import InvalidInput, Refused
from reconcile.models import OperationRecord, Stage, cases
from reconcile.models import proposals as tables
from reconcile.models.api import Token
from reconcile.proposals import abandoning, approvals, proposing, summary
from reconcile.remote.reports import SAFE_INTEGER, Strict, Text

router = Router(tags=["cases"], auth=access.Bearer(Token.Scope.CASES))


class CaseSearch(shapes.Paging):
    status: Literal["open", "closed", "all"] = "open"
    operation: shapes.Name | None = None
    operation_id: int | None = Field(None, ge=1, le=SAFE_INTEGER)
    tenant: Text | None = None
    team: Text | None = None
    reason: Text | None = None
    owner: Text | None = Field(None, description="A user name.")


class Assign(Strict):
    owner: Text | None = Field(None, description="A user name. Without one, whoever is on call for `team`.")
    team: Text = ""


class Propose(Strict):
    action: Literal["redo", "record", "amend", "abandon"] = "redo"
    also: list[shapes.Name] = Field([], max_length=50, description="Other stages of the same operation.")
    outcome: Literal["done", "absent", "failed"] | None = Field(None, description="What to record.")
    provider_ref: Text = ""
    input: dict[str, Any] | None = Field(
        None, description="To amend: the fields to change, and their values."
    )
    reason: Annotated[shapes.Note, Field(description="To record an outcome, the evidence for it.")] = ""
    acknowledgement: Text = Field("", description="For a redo that may duplicate and needs no approver.")


class DraftRedo(Strict):
    stages: list[shapes.Name] = Field(min_length=1, max_length=50)
    reason: Annotated[shapes.Note, Field(description="For the person who will submit it.")] = ""


class Case(BaseModel):
    id: int
    operation: str
    operation_id: int | None
    tenant: str
    stage: str
    state: str
    reason: str
    summary: str
    next_action: str
    team: str
    owner: str = Field(description="A user name, or `team:NAME` until some user is able to take it.")
    proposal_id: int | None = Field(description="The open proposal, or the engine's draft, on its stage.")
    opened_at: datetime
    deadline: datetime
    closed_at: datetime | None
    resolution: str


class Cases(BaseModel):
    items: list[Case]
    next: int | None


class Proposal(BaseModel):
    id: int
    action: str
    state: str = Field(json_schema_extra={"enum": list(tables.Proposal.State.values)})
    operation_id: int
    stages: dict[str, str] = Field(description="How far each has got, by name.")
    summary: str
    differences: list[dict[str, str]] = Field(description="Of an amendment: `field`, `before` and `after`.")
    risk: str
    proposer: str
    approvers: list[str]
    expires_at: datetime | None


class Draft(Proposal):
    url: str = Field(description="The page on which a person can submit it.")


def _owner(token: Token) -> Any:
    if not permissions.can(token.owner, "view"):
        raise Problem(Kind.FORBIDDEN, f"The owner of {token} is gone, deactivated or without a role.")
    return token.owner


def _cases(token: Token) -> QuerySet[Any]:
    held = tables.Item.objects.filter(stage=OuterRef("stage"), ended_at=None).values("proposal_id")
    mine = cases.Case.objects.filter(token.reach("operation_name", "tenant"))
    found = permissions.scope(_owner(token), mine)
    return found.select_related("owner", "operation").annotate(proposal_id=Subquery(held[:1]))


def _shown(case: Any) -> dict[str, Any]:
    plain = ("id", "operation_id", "tenant", "state", "reason", "team", "proposal_id", "resolution")
    return {
        **{name: getattr(case, name) for name in (*plain, "opened_at", "deadline", "closed_at")},
        "operation": case.operation_name,
        "stage": case.stage_name,
        "summary": Mask(case.operation).text(case.summary) if case.operation else case.summary,
        "next_action": wording.next_action_for_programs(case),
        "owner": routing.owner_name(case),
    }


def _shown_proposal(proposal: tables.Proposal) -> dict[str, Any]:
    approvals.show_lapse(proposal)
    told = summary.summarise(proposal)
    return {
        **{name: getattr(proposal, name) for name in ("id", "action", "state", "operation_id", "risk")},
        "stages": dict(proposal.items.values_list("stage_name", "status")),
        "summary": told.headline,
        "differences": [vars(difference) for difference in told.differences],
        "proposer": proposal.proposer_name,
        "approvers": list(proposal.approvals.values_list("approver_name", flat=True)),
        "expires_at": proposal.expires_at,
    }


def _note_token(token: Token, case: cases.Case, **about: Any) -> None:
    links = {"case_id": case.id, "operation_id": case.operation_id, "tenant": case.tenant}
    audit_trail.record(token.owner, "used_token", target=token.name, **links, **about)


@router.get("/cases", response=Cases, operation_id="listCases")
def list_cases(request: HttpRequest, search: Query[CaseSearch]) -> Any:
    """Newest first. Scope: cases."""
    access.throttle_lists(request)
    given = search.model_dump(include={"operation_id", "tenant", "team", "reason"})
    given["operation_name"] = search.operation
    given["closed_at__isnull"] = {"open": True, "closed": False, "all": None}[search.status]
    found = _cases(access.token_of(request))
    found = found.filter(**{name: value for name, value in given.items() if value is not None})
    if search.owner is not None:
        owner = routing.user_named(search.owner)
        found = found.filter(owner=owner) if owner else found.none()
    return showing.page(found, search, _shown)


@router.get("/cases/{id}", response=Case, operation_id="getCase")
def read_a_case(request: HttpRequest, id: Id) -> Any:
    """Scope: cases."""
    return _shown(access.by_id(_cases(access.token_of(request)), id, "case"))


@router.post("/cases/{id}/assign", response=Case, operation_id="assign")
def assign_a_case(request: HttpRequest, id: Id, body: Assign) -> Any:
    """Scope: cases."""
    token = access.token_of(request)
    case = access.by_id(_cases(token), id, "case")
    if not (body.owner or body.team):
        raise InvalidInput("Give an owner, a team or both.")
    owner = routing.user_named(body.owner) if body.owner else None
    if body.owner and owner is None:
        raise InvalidInput(f"There is no user {body.owner!r}.")
    with transaction.atomic():
        triage.assign(token.owner, [case], owner, body.team)
        _note_token(token, case)
    return _shown(access.by_id(_cases(token), id, "case"))


@router.post("/cases/{id}/proposals", response={201: Proposal}, operation_id="propose")
def propose_on_a_case(request: HttpRequest, id: Id, body: Propose) -> Any:
    """In production it then waits for someone other than the token's owner to approve it. Scope: cases."""
    token = access.token_of(request)
    case = access.by_id(_cases(token), id, "case")
    if case.closed_at or case.stage_id is None:
        raise Refused("The case is closed." if case.closed_at else "The case is not about a stage.")
    if (body.action == "record") != (body.outcome is not None):
        raise InvalidInput('An outcome goes with the action "record", which needs one.')
    if (body.action == "amend") != (body.input is not None):
        raise InvalidInput('An input goes with the action "amend", which needs one.')
    names = {case.stage_name, *body.also}
    stages = dict(Stage.objects.filter(operation=case.operation, name__in=names).values_list("name", "id"))
    if strangers := names - stages.keys():
        raise InvalidInput(f"The operation has no stage {min(strangers)!r}.")
    with transaction.atomic():
        proposal = _propose(token.owner, case.operation, list(stages.values()), body)
        _note_token(token, case, proposal_id=proposal.id)
    return Status(201, _shown_proposal(proposal))


def _propose(user: Any, record: OperationRecord, stages: list[int], body: Propose) -> tables.Proposal:
    if body.action == "amend":
        return proposing.propose_amendment(user, record, body.input, body.reason, needed=stages)
    if body.action == "abandon":
        return abandoning.propose(user, record, body.reason)
    params = body.model_dump(include={"outcome", "provider_ref"})
    return proposing.propose(user, stages, body.action, params, body.reason, "", body.acknowledgement)


@router.post(
    "/operations/{id}/draft", auth=access.Bearer(Token.Scope.DRAFT), response=Draft, operation_id="draft"
)
def draft_a_redo(request: HttpRequest, id: Id, body: DraftRedo) -> Any:
    """It replaces the operation's draft, and does nothing until a person submits it. Scope: draft."""
    token = access.token_of(request)
    record = access.by_id(permissions.scope(_owner(token), access.records(token)), id, "operation")
    draft = proposing.draft_redo(token.owner, record, body.stages, body.reason, by=str(token))
    url = request.build_absolute_uri(reverse("reconcile:proposal", args=[draft.id]))
    return {**_shown_proposal(draft), "url": url}


@router.get("/proposals/{id}", response=Proposal, operation_id="getProposal")
def read_a_proposal(request: HttpRequest, id: Id) -> Any:
    """One that is about a single operation. Scope: cases."""
    token = access.token_of(request)
    mine = tables.Proposal.objects.filter(token.reach("operation__name", "operation__tenant"))
    reachable = permissions.scope(_owner(token), mine).filter(operation__isnull=False)
    return _shown_proposal(access.by_id(reachable, id, "proposal"))
