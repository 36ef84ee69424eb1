"""What a rule finds, and the rules' names."""

from dataclasses import dataclass
from typing import NamedTuple

from reconcile.review.code import files
from reconcile.review.code.routes import Route
from reconcile.review.code.values import Code


class Rule(NamedTuple):
    requirement: str
    description: str


RULES = {
    "no_timeout": Rule("EXT-1", "An outside call has no time limit."),
    "call_in_transaction": Rule("EXT-1", "An outside call is made inside a database transaction."),
    "enqueue_before_commit": Rule("JOB-2", "A job is queued before its transaction commits."),
    "unsafe_retry": Rule("EXT-2", "A write with no stable key is repeated."),
    "fresh_key": Rule("JOB-1", "A key is made from chance, the clock or an attempt."),
    "timeout_as_failure": Rule("JOB-4", "A write's timeout is recorded as failed, or swallowed."),
    "redelivery": Rule("JOB-1", "The queue's settings deliver a job again while it runs or waits."),
    "unbounded": Rule("JOB-5", "Retries have no end, or a call is made for each row of an unbounded query."),
}


class Cause(NamedTuple):
    """The other half of a fault, such as the transaction around a call."""

    code: Code
    text: str


@dataclass
class Fault:
    rule: str
    code: Code
    message: str
    fix: str
    route: Route = ()
    cause: Cause | None = None
    requirement: str = ""  # Where it is not the rule's usual one.
    # Each cause then needs a fix of its own, so several at one call are not reported as one.
    is_mended_at_cause: bool = False

    @property
    def places(self) -> list[Code]:
        return [self.code, *(site.code for site in self.route), *([self.cause.code] if self.cause else [])]


def place(code: Code) -> str:
    return f"{files.shown(code.frame.scope.path)}:{code.node.lineno}"
