"""An approved rerun is an ordinary redo. Its call puts the job back on its queue, behind a marker."""

from functools import partial

from reconcile.core import registry, watched
from reconcile.core.calls import Call
from reconcile.core.definitions import Provider
from reconcile.core.reasons import _, not_sent
from reconcile.models import Alias, Stage
from reconcile.models.watching import Run
from reconcile.operation import Operation
from reconcile.outcomes import Outcome, Queued, Unsendable
from reconcile.queues import jobs
from reconcile.watching import messages
from reconcile.watching.runs import fingerprint

RESULT_DUE_IN = 3600.0  # A rerun that has not begun by then is unknown.


class _Queue(Provider):
    is_queue = True


def provider_name(queue: str) -> str:
    return f"queue.{queue}"


def _name(queue: str) -> str:
    return f"reconcile.watched.{queue}"


def handler(queue: str) -> str:
    """Every job of a queue has this one, so a process can judge and rerun tasks that it has never loaded."""
    return registry.handler_name(_name(queue), 1, watched.STAGE, provider_name(queue))


def declare(queue: str) -> None:
    if handler(queue) not in registry.handlers:
        provider = _Queue(
            provider_name(queue), dedupes_for=None, attempts=1, deadline=30, trip_after=None, internal=True
        )
        declared = Operation(_name(queue), internal=True)
        declared.stage(partial(_enqueue_again, queue), provider=provider, name=watched.STAGE)


def _enqueue_again(queue: str, call: Call) -> Outcome:
    stage = Stage.objects.get(operation_id=call.operation_id)
    known = set(stage.aliases.values_list("value", flat=True))
    if Run.objects.filter(job__in=known).exists():
        return Unsendable(not_sent(_("Its queue has delivered it again since the approval.")))
    try:
        job = jobs.module_for(queue).enqueue_again(messages.of_operation(queue, call.operation_id))
    except jobs.NotQueued as error:
        return Unsendable(not_sent(str(error)))
    # Some queues give it a new id. Until this stage's lease ends, runs of that id are kept for it.
    new = {fingerprint(queue, job), job.key} - known - {call.key}
    Alias.objects.bulk_create(Alias(stage=stage, value=value, reference=stage.reference) for value in new)
    return Queued(RESULT_DUE_IN)
