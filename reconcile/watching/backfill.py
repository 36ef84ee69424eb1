"""Taking in the failures that a queue already holds."""

from collections import Counter
from itertools import islice

from reconcile import conf
from reconcile.core.identity import identity_of
from reconcile.db import clock
from reconcile.errors import ReconcileError
from reconcile.models import Alias, OperationRecord
from reconcile.models.watching import Run
from reconcile.queues import jobs
from reconcile.queues.jobs import PastFailure
from reconcile.watching import review
from reconcile.watching.runs import RunRecord, is_wanted


def backfill(queue: str, since: float = 0, *, keep: bool = True) -> Counter[str]:
    """Counts the failures that were "new", already "known", "ignored" or "older". It can be repeated."""
    if queue not in conf.watching().watch:
        raise ReconcileError(
            f'Add {queue!r} to RECONCILE["WATCH"] first, or nothing could work on its cases.'
        )
    counts: Counter[str] = Counter()
    failures, now = iter(jobs.module_for(queue).failures()), clock.time_now()
    while chunk := list(islice(failures, review.CHUNK)):
        recent = [past for past in chunk if not past.at or past.at.timestamp() >= since]
        runs = [run for past in recent if (run := _run(queue, past, now)) and not run.has_own_operation]
        new = _unknown(runs)
        counts.update(older=len(chunk) - len(recent), ignored=len(recent) - len(runs))
        counts.update(new=len(new), known=len(runs) - len(new))
        if keep:
            Run.objects.bulk_create(new, ignore_conflicts=True)
            review.review([run.job for run in new])  # What it leaves, the sweep takes.
    return counts


def _run(queue: str, past: PastFailure, now: float) -> Run | None:
    task = conf.watching().task(past.job.task)
    if not is_wanted(past.job, task):
        return None
    at = min(past.at.timestamp(), now) if past.at else now
    record = RunRecord(queue, past.job, task, at)
    record.log.saw_requests = False
    record.end(past.failure, at)
    # The id makes two backfills at once add one row.
    return Run(**record.row() | {"id": record.columns["job"], "worker": "", "review_at": 0})


def _unknown(runs: list[Run]) -> list[Run]:
    job_ids = [run.job for run in runs]
    known = set(Run.objects.filter(job__in=job_ids).values_list("job", flat=True))
    known |= set(Alias.objects.filter(value__in=job_ids).values_list("value", flat=True))
    purged = OperationRecord.objects.filter(identity__in=map(_identity, runs), purged_at__isnull=False)
    tombstones = set(purged.values_list("identity", flat=True))
    return [run for run in runs if run.job not in known and _identity(run) not in tombstones]


def _identity(run: Run) -> str:
    return identity_of(run.task, run.tenant, run.key)
