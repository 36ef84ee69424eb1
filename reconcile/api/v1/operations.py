"""Starting, adopting, reading, cancelling and abandoning operations."""

from functools import partial
from typing import Annotated, Any

from django.db.models import Q, QuerySet
from django.http import HttpRequest
from ninja import Path, Query, Router, Status
from pydantic import BaseModel, Field

from reconcile.access.masking import Mask
from reconcile.adoption import adopting
from reconcile.api.problems import Kind, Problem
from reconcile.api.v1 import access, shapes, showing
from reconcile.core import registry, states
from reconcile.core.definitions import OperationDefinition
from reconcile.db import clock
from reconcile.engine import abandon, cancel, start
from reconcile.errors import SubjectInDoubt
from reconcile.models import Evidence, OperationRecord, Stage
from reconcile.models.api import Token
from reconcile.remote.reports import SAFE_INTEGER, Text
from reconcile.search import finding

router = Router(tags=["operations"])
_reading, _starting = access.Bearer(Token.Scope.READ), access.Bearer(Token.Scope.START)

Id = Annotated[int, Path(ge=1, le=SAFE_INTEGER)]  # type: ignore[operator]


class Filters(BaseModel):
    operation: shapes.Name | None = None
    tenant: Text | None = None
    key: Text | None = None
    batch: Text | None = None
    status: states.Status | None = None
    parent_id: int | None = Field(None, ge=1, le=SAFE_INTEGER, description="The children of this operation.")
    scheduled: bool = Field(False, description="Only work whose `run_at` has not come.")
    reference: Text | None = Field(None, description="Ours or the provider's, of any stage.")


class Listing(Filters, shapes.Paging):
    pass


class Search(Filters):
    q: str = Field(
        min_length=1,
        max_length=finding.LONGEST,
        description="A key or id or a part of one, a link, a file's name or a recipient, in any letter case.",
    )
    limit: int = Field(20, ge=1, le=200)


@router.post(
    "/operations",
    auth=_starting,
    response={200: shapes.Operation, 201: shapes.Operation},
    operation_id="start",
)
def start_an_operation(request: HttpRequest, body: shapes.Start) -> Any:
    """201 if it is new. Repeating the request gives 200 and the same operation. Scope: start."""
    token = access.token_of(request)
    definition = _definition(token, body)
    try:
        wanted = start.Request(body.key, body.input, body.tenant, body.expires_at, run_at=body.run_at)
        record: Any = start.start(definition, wanted, batch=body.batch)
    except SubjectInDoubt as error:
        # The error's own text names the subject, which may be masked, and work that may be out of reach.
        detail = (
            f"Operation {error.operation_id} has the same subject and an unknown outcome. Settle it first."
        )
        raise Problem(Kind.SUBJECT_IN_DOUBT, detail) from None
    return Status(201 if record.created else 200, showing.operation(access.record(token, record.id)))


@router.post(
    "/adoptions",
    auth=access.Bearer(Token.Scope.ADOPT),
    response={200: shapes.Operation, 201: shapes.Operation},
    operation_id="adopt",
)
def adopt_an_operation(request: HttpRequest, body: shapes.Adopt) -> Any:
    """Take in work that other code began. It is looked up, and nothing is sent. 201 if new. Scope: adopt."""
    token = access.token_of(request)
    wanted = start.Request(**body.model_dump(exclude={"operation", "batch"}))
    record: Any = start.start(_definition(token, body), wanted, batch=body.batch)
    if not record.created and record.adopted:
        adopting.refuse_other_references(record, body.references)
    return Status(201 if record.created else 200, showing.operation(access.record(token, record.id)))


def _definition(token: Token, body: shapes.Start | shapes.Adopt) -> OperationDefinition:
    if not token.covers(body.operation, body.tenant or ""):
        raise Problem(Kind.FORBIDDEN, f"That operation or tenant is out of the reach of {token}.")
    definition = registry.latest(body.operation)
    if definition is None or definition.internal:
        raise Problem(Kind.NOT_FOUND, f"No operation named {body.operation!r} is declared.")
    return definition


@router.get("/operations", auth=_reading, response=shapes.Operations, operation_id="listOperations")
def list_operations(request: HttpRequest, search: Query[Listing]) -> Any:
    """Newest first. Every filter is an exact match. Scope: read."""
    access.throttle_lists(request)
    return showing.page(_filtered(request, search), search, showing.operation)


@router.get("/search", auth=_reading, response=shapes.Results, operation_id="search")
def search_operations(request: HttpRequest, search: Query[Search]) -> Any:
    """Best match first, as the console finds them. Every filter but `q` is an exact match. Scope: read."""
    access.throttle_lists(request)
    among, tenants = _filtered(request, search), access.token_of(request).tenants
    found = finding.find(search.q, among, finding.narrowed(tenants, search.tenant), search.limit)
    records = among.in_bulk(found.matches)
    items = [
        showing.operation(records[pk]) | {"matched": match.dump()}
        for pk, match in found.matches.items()
        if pk in records
    ]
    return {"items": items, "more": found.more, "index_is_behind": found.is_behind}


def _filtered(request: HttpRequest, search: Filters) -> QuerySet[OperationRecord]:
    given = {
        "name": search.operation,
        **search.model_dump(include={"tenant", "key", "batch", "status", "parent_id"}),
    }
    found = access.records(access.token_of(request))
    found = found.filter(**{name: value for name, value in given.items() if value is not None})
    if search.scheduled:
        found = found.scheduled(clock.now())  # type: ignore[attr-defined]
    if search.reference is not None:
        theirs = Q(provider_ref=search.reference) & ~Q(provider_ref="")
        stages = Stage.objects.filter(Q(reference=search.reference) | theirs)
        found = found.filter(id__in=stages.values("operation_id"))
    return found


@router.get("/operations/{id}", auth=_reading, response=shapes.Operation, operation_id="getOperation")
def read_an_operation(request: HttpRequest, id: Id) -> Any:
    """Scope: read."""
    return showing.operation(access.record(access.token_of(request), id))


@router.get(
    "/operations/{id}/evidence", auth=_reading, response=shapes.EvidenceList, operation_id="listEvidence"
)
def list_evidence(request: HttpRequest, id: Id, paging: Query[shapes.Paging]) -> Any:
    """Of all its stages, newest first. The text in each `log` also needs the scope logs. Scope: read."""
    record = access.record(token := access.token_of(request), id)
    sees_logs = Token.Scope.LOGS in token.scopes
    found = Evidence.objects.filter(stage__operation=record).select_related("stage")
    return showing.page(found, paging, partial(showing.evidence, mask=Mask(record), sees_logs=sees_logs))


@router.post("/operations/{id}/cancel", auth=_starting, response=shapes.Operation, operation_id="cancel")
def cancel_an_operation(request: HttpRequest, id: Id, body: shapes.Cancel = shapes.Cancel()) -> Any:  # noqa: B008
    """Send no more of it. What is in doubt is still looked up. Scope: start."""
    token = access.token_of(request)
    cancel.cancel([access.record(token, id).id], actor=str(token), reason=body.reason)
    return showing.operation(access.record(token, id))


@router.post("/operations/{id}/abandon", auth=_starting, response=shapes.Operation, operation_id="abandon")
def abandon_an_operation(request: HttpRequest, id: Id, body: shapes.Cancel = shapes.Cancel()) -> Any:  # noqa: B008
    """Send no more of it, and undo what was done. Scope: start."""
    token = access.token_of(request)
    abandon.abandon(access.record(token, id).id, actor=str(token), reason=body.reason)
    return showing.operation(access.record(token, id))
