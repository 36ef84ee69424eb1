"""What the API takes and gives. Within a version, fields are only ever added."""

from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import AwareDatetime, BaseModel, BeforeValidator, Field

from reconcile.core.states import State, Status
from reconcile.remote.reports import SAFE_INTEGER, Strict, Text
from reconcile.search import matching, values

NAME = r"^[A-Za-z0-9_][A-Za-z0-9_.-]{0,129}$"


def _written_out(value: Any) -> Any:
    if not isinstance(value, str) or not "1971" <= value[:4] <= "9998" or value[4:5] != "-":
        raise ValueError("give a time from 1971 to 9998, such as 2030-01-31T12:00:00Z")
    return value


Name = Annotated[str, Field(pattern=NAME)]
Moment = Annotated[AwareDatetime, Field(strict=False), BeforeValidator(_written_out)]
StepName = Literal["send", "lookup"]
Note = Annotated[str, Field(max_length=500, pattern=r"^[^\x00]*$")]


class _NewWork(Strict):
    operation: Name
    key: Annotated[Text, Field(min_length=1)] = Field(description="Names this piece of work and no other.")
    tenant: Text | None = None
    input: Any = Field(None, description="Any JSON. It is frozen, and compared by meaning on a repeat.")
    batch: Text = ""


class Start(_NewWork):
    expires_at: Moment | None = Field(None, description="Nothing is sent after this.")
    run_at: Moment | None = Field(None, description="Nothing is sent before this.")


class Adopt(_NewWork):
    references: dict[str, Text] = Field({}, description="By stage: what the other code gave the provider.")
    accounts: dict[str, Text] = Field({}, description="By provider, if not the tenant's present account.")
    started_at: Moment | None = Field(None, description="When the other code first tried.")
    reason: Note = ""


class Cancel(Strict):
    reason: Note = ""


class ClaimStage(Strict):
    step: StepName = "send"


class Poll(Strict):
    """An empty list does not narrow the search."""

    operations: list[Name] = Field(default=[], max_length=100)
    stages: list[Name] = Field(default=[], max_length=100)
    steps: list[StepName] = Field(default=[], max_length=2)


class Paging(BaseModel):
    limit: int = Field(50, ge=1, le=200)
    before: int = Field(SAFE_INTEGER, ge=1, le=SAFE_INTEGER, description="The last page's `next`.")


class NextStep(BaseModel):
    step: StepName
    due_at: datetime
    claimable: bool = Field(description="True if a service must claim it, false if a worker takes it.")


class Stage(BaseModel):
    name: str
    state: State
    reference: str
    provider_ref: str
    account: str = Field(description="Its account at the provider. It begins with ? while none is known.")
    attempts: int
    concern: str = Field(description="Why it needs a person, or empty.")
    last_error: str
    result: dict[str, Any]
    next: NextStep | None


class Operation(BaseModel):
    id: int
    operation: str
    tenant: str
    key: str
    status: Status
    user_status: Literal["processing", "done", "partial", "failed", "cancelled", "undone"]
    input: Any = Field(description="As it was started. Masked fields read `[hidden]`.")
    current_input: Any = Field(description="The same, with its amendments.")
    created_at: datetime
    run_at: datetime | None = Field(
        description="When it was scheduled for, if that was later than its start."
    )
    adopted: bool = Field(description="Other code began it.")
    parent_id: int | None = Field(description="The operation that started it as a child.")
    abandoned_at: datetime | None
    settled_at: datetime | None
    stages: dict[str, Stage]


class Operations(BaseModel):
    items: list[Operation]
    next: int | None


class LoggedRequest(BaseModel):
    method: str = Field(description="Empty if only an SDK's permit was seen.")
    host: str
    path: str = Field(description="Empty without the scope logs.")
    sent: bool
    status: int | None
    took_ms: int | None
    request_id: str
    body: str = Field(description="The start of an error's body. Empty without the scope logs.")


class Log(BaseModel):
    error: str = Field(description="The exception's class.")
    message: str = Field(description="Empty without the scope logs.")
    traceback: str = Field(description="Empty without the scope logs.")
    requests: list[LoggedRequest]
    earlier_requests: int = Field(description="How many more there were.")


class Match(BaseModel):
    field: values.Field
    how: matching.How
    value: str | None = Field(description="What matched. Null if it is masked, or is a link.")


class Result(Operation):
    matched: Match


class Results(BaseModel):
    items: list[Result]
    more: bool = Field(description="Others may match too. Give more of the text, or a tenant.")
    index_is_behind: bool = Field(description="Some work could be found only by a whole key or id.")


class Evidence(BaseModel):
    id: int
    stage: str
    at: datetime
    source: str
    kind: str = Field(description="An outcome, or something that the engine did.")
    attempt: int = Field(description="The attempt that it answers, or 0.")
    reference: str
    provider_ref: str
    request_id: str
    reason: str
    details: dict[str, Any]
    log: Log | None = Field(description="What the send or lookup did.")
    state_before: str
    state_after: str


class EvidenceList(BaseModel):
    items: list[Evidence]
    next: int | None


class Work(BaseModel):
    step: StepName
    operation: str
    operation_id: int
    tenant: str
    key: str
    version: int
    stage: str
    reference: str = Field(description="Give it to the provider, as its idempotency key and as metadata.")
    provider_ref: str
    account: str = Field(description="The account at the provider. Make the call to no other.")
    attempt: int
    redo: bool
    input: Any
    results: dict[str, dict[str, Any]] = Field(description="The `details` of each stage so far.")
    seconds_left: float = Field(description="The call must be over by then. Never begin it later.")


class Claim(Work):
    id: str
    next_reference: str = Field(description="If not empty, look this up too, and report `next_outcome`.")


class Callback(BaseModel):
    type: Literal["stage.lookup", "stage.send", "stage.redo"]
    timestamp: datetime
    data: Work


class Problem(BaseModel):
    """RFC 9457."""

    type: str
    title: str
    status: int
    detail: str
    retry_after: float | None = Field(None, description="Seconds, finer than the Retry-After header.")
    state: State | None = Field(None, description="Of the stage that could not be claimed.")
    limit: str | None = Field(None, description="The option that sets the limit.")
    errors: list[dict[str, str]] | None = Field(None, description="Each has `in`, `field` and `detail`.")
