"""One call of a protected function. It takes its operation's due steps, and then answers from the record."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from django.db import transaction

from reconcile import conf
from reconcile.core.calls import Call
from reconcile.core.facts import DOUBTFUL
from reconcile.core.identity import canonical
from reconcile.core.states import Concern, State, Status, Step
from reconcile.db import clock, transactions
from reconcile.engine import after_commit, claims, start
from reconcile.engine.steps import ClaimedStep
from reconcile.errors import InDoubt, InsideTransaction, KeyConflict, NotDone, Unfinished
from reconcile.models import OperationRecord, Stage
from reconcile.operation import Operation
from reconcile.outcomes import Outcome
from reconcile.protection import body
from reconcile.protection.arguments import Arguments
from reconcile.worker import inline
from reconcile.worker.perform import perform

FIRST_POLL, LONGEST_POLL = 0.02, 0.5

_NOT_DONE = {
    State.READY: "has not happened yet, and will be tried later",
    State.FAILED: "failed",
    State.CANCELLED: "was cancelled",
}
_IN_DOUBT = {
    State.SENDING: "is running elsewhere, or its process has died",
    State.ACCEPTED: "was accepted by the provider, which has not finished it",
    State.MISSING: "was in doubt, and now waits for a person",
}


class Caller:
    def __init__(
        self,
        operation: Operation,
        arguments: Arguments,
        run: Callable[[body.Ran, Call], Outcome],
        wait: float,
    ) -> None:
        self.operation, self.arguments, self.run, self.wait = operation, arguments, run, wait
        self.ran: body.Ran | None = None  # Set once this call has taken a send.

    def call(self, key: Any, tenant: Any, values: Mapping[str, Any]) -> Any:
        self._refuse_transaction()
        request = start.Request(key, self.arguments.store(values), tenant)
        with after_commit.deferred():
            record, claimed = self._start(request)
            try:
                if claimed:
                    self._take(claimed)
                stage = self._follow(record)
            except Exception as error:
                if self.ran is None:
                    raise
                message = f"{record} has run, and what came of it could not be recorded."
                raise InDoubt(message, record.id, State.UNKNOWN) from error
        if self.ran and self.ran.error and not isinstance(self.ran.error, Exception):
            raise self.ran.error  # Such as the SystemExit with which a queue ends its worker.
        return self._answer(record, stage)

    def _refuse_transaction(self) -> None:
        try:
            transactions.refuse_open("")
        except InsideTransaction:
            raise InsideTransaction(
                f"{self.operation.name} cannot be called inside a database transaction, because a rollback "
                "would erase the record of its call. Call it from transaction.on_commit(), or leave the "
                "atomic block first. Under ATOMIC_REQUESTS, mark the view non_atomic_requests."
            ) from None

    def _start(self, request: start.Request) -> tuple[OperationRecord, ClaimedStep | None]:
        """The record and its first marker commit together, so that no worker takes the first run."""
        claims.prepare()
        try:
            with transaction.atomic():
                record = start.start(self.operation, request, waking=False)
                is_new = record.created  # type: ignore[attr-defined]
                claimed = claims.claim_stage(record.stages.get().id) if is_new else None
        except KeyConflict:
            earlier = self.operation.get(request.key, request.tenant)
            if earlier is None or self._meaning(earlier.input) != self._meaning(request.input):
                raise
            return earlier, None
        return record, claimed if isinstance(claimed, ClaimedStep) else None

    def _meaning(self, stored: Mapping[str, Any]) -> str:
        options = conf.options()
        return canonical(
            self.arguments.by_meaning(stored), 2 * options.max_input_bytes, options.max_input_depth
        )

    def _take(self, claimed: ClaimedStep) -> None:
        """The body runs in the caller's thread, with the caller's own arguments, as it did undecorated."""
        if claimed.step == Step.SEND:
            self.ran = body.Ran()
            claimed.definition = replace(claimed.definition, send=partial(self.run, self.ran))
            inline.report(perform(claimed))
        else:
            inline.report(inline.within_deadline(claimed))

    def _follow(self, record: OperationRecord) -> Stage | None:
        """Waits only for a step that is under way, or a send that is about to be due. None once purged."""
        end, poll = clock.ticks() + self.wait, FIRST_POLL
        while True:
            stage = Stage.objects.select_related("operation").filter(operation=record).first()
            if stage is None or self.ran or stage.state == State.DONE:
                return stage
            now, left = clock.now(), end - clock.ticks()
            if stage.is_due(now) or (stage.leased_until and stage.leased_until <= now):
                claimed = claims.claim_stage(stage.id)
                if isinstance(claimed, ClaimedStep):
                    self._take(claimed)
                    if self.ran or clock.ticks() < end:
                        continue
                    claimed = None
                stage.refresh_from_db()
                pause = claimed or poll
            elif stage.leased_until:
                pause = poll
            elif stage.step == Step.SEND and stage.due_at:
                pause = (stage.due_at - now).total_seconds()
            else:
                return stage
            if pause > left:
                return stage
            clock.sleep(pause)
            poll = min(poll * 1.5, LONGEST_POLL)

    def _answer(self, record: OperationRecord, stage: Stage | None) -> Any:
        if stage is None:
            record.refresh_from_db()
            if record.status == Status.DONE:
                return None
            error_type = InDoubt if record.was_partial else NotDone
            raise error_type(
                f"{record} ended {record.status}, and has been purged.", record.id, record.status
            )
        if stage.state != State.DONE:
            raise _unfinished(record, stage) from (self.ran.error if self.ran else None)
        if self.ran and self.ran.error is None:
            return self.ran.value
        return stage.usable_result.get(body.RESULT)


def _unfinished(record: OperationRecord, stage: Stage) -> Unfinished:
    state, one_effect = State(stage.state), stage.definition and stage.definition.one_effect
    may_have_done_part = not one_effect and any(send.verdict in DOUBTFUL for send in stage.facts.sends)
    left_something = may_have_done_part or stage.has_had_effect or stage.concern == Concern.MISMATCH
    error_type = NotDone if state in _NOT_DONE and not left_something else InDoubt
    what = (_NOT_DONE if error_type is NotDone else _IN_DOUBT).get(state, "may or may not have happened")
    return error_type(f"{record} {what}. {stage.last_error}".strip(), record.id, stage.state)
