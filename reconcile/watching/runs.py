"""One run of a job, as the columns of its row."""

import hashlib
import uuid
from fnmatch import fnmatchcase

from reconcile import logs
from reconcile.conf.queues import WatchedTask
from reconcile.core.attempt_logs import AttemptLog, last_error
from reconcile.core.definitions import OperationDefinition
from reconcile.core.hiding import Hider
from reconcile.core.identity import MAX_TEXT
from reconcile.core.redaction import scrub
from reconcile.core.watched import Ending
from reconcile.engine.unended_sends import worker_name
from reconcile.errors import InDoubt, NotDone
from reconcile.queues.jobs import Failure, Job, Success
from reconcile.watching import messages
from reconcile.watching.arguments import Arguments

_OWN_TASKS = "reconcile.run_on."  # They carry the steps of ordinary operations.
_HAVE_AN_OPERATION = {f"{kind.__module__}.{kind.__name__}" for kind in (InDoubt, NotDone)}


def is_wanted(job: Job, task: WatchedTask) -> bool:
    return not task.ignore and not job.task.startswith(_OWN_TASKS)


def fingerprint(queue: str, job: Job) -> str:
    parts = "\0".join((queue, job.task, str(job.key), job.instance))
    return hashlib.sha256(parts.encode(errors="replace")).hexdigest()[:40]


class RunRecord:
    """`timeouts` are the queue's, which must reach the job wherever they are raised."""

    def __init__(
        self,
        queue: str,
        job: Job,
        task: WatchedTask,
        at: float,
        timeouts: tuple[type[BaseException], ...] = (),
    ) -> None:
        arguments, function = Arguments(job, task.masked), job.function
        self.key, self.task, self.log, self._hidden = job.key, task, AttemptLog(), arguments.hidden
        operation = getattr(function, "operation", None)  # `at_most_once` sets it.
        protected = isinstance(operation, OperationDefinition)
        # Settling that operation would not run the jobs that wait for this one.
        self.own_operation = operation if protected and not job.has_followers() else None
        try:
            message = messages.seal(queue, job.pack()) if job.pack else ""
        except timeouts:
            raise
        except Exception as error:  # It can still have a case, though no rerun.
            logs.failure("job_not_kept", error, task=job.task)
            message = ""
        self.columns = {
            "id": uuid.uuid4().hex,
            "job": fingerprint(queue, job),
            "queue": queue,
            "task": scrub(job.task)[:MAX_TEXT],
            "key": scrub(str(job.key))[:MAX_TEXT],
            "key_may_be_reused": job.key_may_be_reused,
            "tenant": arguments.text_at(task.tenant)[:MAX_TEXT] if task.tenant else "",
            "arguments": arguments.shown,
            "message": message,
            "worker": worker_name()[:100],
            "started_at": at,
            "succeeded_before": job.succeeded_before,
            "protected": protected,
            "has_own_operation": False,
            "ending": "",
            "seen_at": at,
            "retry_in": None,
            "patience": None,
        }

    def row(self) -> dict[str, object]:
        return {**self.columns, "log": self.log.dump()}

    def is_harmless(self, host: str) -> bool:
        return any(fnmatchcase(host, pattern) for pattern in self.task.harmless_hosts)

    def end(self, how: Success | Failure, at: float) -> None:
        if isinstance(how, Success):
            self.columns |= {"ending": Ending.SUCCEEDED.value, "seen_at": at, "retry_in": how.keep_for}
            return
        self.log = self.log.with_traceback(how.traceback, Hider(self._hidden))
        ending = Ending.LOST if how.lost else Ending.TIMED_OUT if how.timed_out else Ending.RAISED
        if self.own_operation and ending == Ending.RAISED:  # Any other error arose outside the function.
            self.columns["has_own_operation"] = last_error(how.traceback)[0] in _HAVE_AN_OPERATION
        self.columns |= {
            "ending": ending.value,
            "seen_at": at,
            "retry_in": how.retry_in,
            "patience": how.patience,
        }
