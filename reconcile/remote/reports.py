"""An outcome as JSON: the body of a report, and of the reply to a callback."""

from collections.abc import Iterable, Mapping
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from reconcile.core.reasons import _
from reconcile.core.states import Step
from reconcile.errors import InvalidInput
from reconcile.outcomes import Absent, Accepted, Done, KeyRefused, Mismatch, Outcome, Rejected, Retry, Unknown

SAFE_INTEGER = 2**53 - 1

Text = Annotated[str, Field(max_length=200, pattern=r"^[^\x00]*$")]
Integer = Annotated[int, Field(ge=-SAFE_INTEGER, le=SAFE_INTEGER)]


class Strict(BaseModel):
    """A misspelt or mistyped field is refused, where guessing could record the wrong thing."""

    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)


class Finding(Strict):
    outcome: Literal["done", "accepted", "rejected", "retry", "unknown", "absent", "mismatch"]
    provider_ref: Text | Integer | None = Field(None, description="The provider's id for the effect.")
    request_id: Text | None = Field(None, description="The provider's id for the request.")
    reason: str | None = Field(None, description="Shown to operators. The first 500 characters are kept.")
    amount: Integer | None = Field(None, description="In minor units. Compared with the stage's.")
    currency: Text | None = None
    tenant: Text | None = None
    account: Text | None = None
    live: bool | None = None
    retry_after: float | None = Field(None, ge=0, le=SAFE_INTEGER, description="In seconds.")
    throttled: bool = Field(False, description="With retry: every call to the provider is to wait.")
    key_refused: bool = Field(False, description="With retry: the provider refused the credentials.")
    status: int | None = Field(None, ge=100, le=599, description="With unknown: the provider's error status.")
    details: dict[str, Any] | None = Field(None, description="Kept as evidence. Later stages read it.")

    def as_outcome(self) -> Outcome:
        shared: dict[str, Any] = {name: getattr(self, name) for name in _SHARED}
        shared["details"] = self.details or {}
        reason = self.reason or ""
        match self.outcome:
            case "done":
                return Done(**shared)
            case "accepted":
                return Accepted(**shared)
            case "absent":
                return Absent(**shared)
            case "rejected":
                return Rejected(reason or _("The service reported a refusal."), **shared)
            case "mismatch":
                return Mismatch(reason or _("The service reported a mismatch."), **shared)
            case "retry":
                kind = KeyRefused if self.key_refused else Retry
                return kind(self.retry_after, reason, throttled=self.throttled, **shared)
            case _:
                return Unknown(reason, after=self.retry_after, status=self.status, **shared)


_SHARED = ("provider_ref", "request_id", "amount", "currency", "tenant", "account", "live")


class Request(Strict):
    method: Annotated[str, Field(pattern=r"^[A-Za-z]{1,20}$")]
    url: str = Field(description="Whatever in it may be a secret is not kept.")
    status: int | None = Field(None, ge=100, le=599)
    took_ms: int | None = Field(None, ge=0, le=SAFE_INTEGER)
    request_id: Text | None = None
    body: str | None = Field(None, description="Of an error. The first 1,000 characters are kept.")


class Report(Finding):
    traceback: str | None = Field(None, description="For the attempt's log. It decides nothing.")
    requests: list[Request] = Field([], max_length=100, description="Likewise.")
    others: list[Finding] = Field(
        [], max_length=20, description="From a lookup: every further effect under the same reference."
    )
    next_outcome: Finding | None = Field(
        None, description="From a lookup whose claim has a `next_reference`: what is under that one."
    )

    def outcomes(self, step: str) -> list[Outcome]:
        if step == Step.SEND and self.outcome == "absent":
            raise InvalidInput('Only a lookup reports "absent". A send that never left reports "retry".')
        if step == Step.SEND and (self.others or self.next_outcome):
            raise InvalidInput("A send has one outcome. Only a lookup reports others or next_outcome.")
        found: list[Finding] = [self, *self.others]
        if self.others and any(finding.outcome == "absent" for finding in found):
            raise InvalidInput('A lookup that reports "absent" cannot report anything else as well.')
        return [finding.as_outcome() for finding in found]


def parse(body: bytes) -> Report:
    try:
        return Report.model_validate_json(body)
    except ValidationError as error:
        raise InvalidInput(summary(error.errors())) from None


def summary(errors: Iterable[Mapping[str, Any]]) -> str:
    """The first few faults by field. The values are left out, since they may be private."""
    faults = [
        f"{'.'.join(str(part)[:40] for part in error['loc']) or 'body'}: {error['msg']}" for error in errors
    ]
    return "; ".join(faults[:3]) + "."
