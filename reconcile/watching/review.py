"""The sweep's part in watching: finding lost runs, and making operations of the jobs that need a person."""

from collections import defaultdict
from collections.abc import Collection
from copy import copy
from datetime import datetime, timedelta

from django.db.models import Exists, OuterRef, QuerySet

from reconcile import conf, db, logs
from reconcile.core.attempt_logs import AttemptLog
from reconcile.core.states import State
from reconcile.core.watched import Ending
from reconcile.db import clock
from reconcile.engine import unended_sends, watched
from reconcile.engine.batch import StageBatch, locked_batch
from reconcile.models import Alias, Stage
from reconcile.models.watching import JobMessage, Run
from reconcile.queues import jobs
from reconcile.watching import reruns, verdicts
from reconcile.worker import quarantine

CHUNK = 100
AFTER_AN_ERROR = 60.0


def _runs() -> QuerySet[Run]:
    return Run.objects.filter(queue__in=list(conf.watching().watch))


def sweep() -> bool:
    """True if there may be more."""
    if not conf.watching().watch:
        return False
    now = clock.time_now()
    here = _runs().filter(ending="", worker__startswith=unended_sends.worker_name().rpartition(":")[0])
    ended = [run.job for run in here.only("job", "worker", "started_at") if _is_alive(run, now) is False]
    due = list(_runs().filter(review_at__lte=now).order_by("review_at").values_list("job", flat=True)[:CHUNK])
    _keep_waiting_for_reruns(clock.as_datetime(now))
    try:
        return review({*ended[:CHUNK], *due}) and max(len(ended), len(due)) >= CHUNK
    except quarantine.OUTAGE:
        raise
    except Exception:
        for job in {*ended[:CHUNK], *due}:
            _review_alone(job, now)
        return False


def _review_alone(job: str, now: float) -> None:
    try:
        review([job])
    except Exception as error:
        logs.failure("job_not_reviewed", error, job=job)
        Run.objects.filter(job=job).update(review_at=now + AFTER_AN_ERROR)


def _is_alive(run: Run, now: float) -> bool | None:
    return unended_sends.is_running(run.worker, run.started_at, now)


def review(job_ids: Collection[str]) -> bool:
    """False if it left any of them for the next sweep."""
    if not job_ids:
        return True
    with locked_batch() as batch:
        # One process at a time, or two could each make an operation of one job.
        return db.dialect().try_lock("watched jobs") and _Review(batch, job_ids).run()


class _Review:
    def __init__(self, batch: StageBatch, job_ids: Collection[str]) -> None:
        self.batch, self.options = batch, conf.watching()
        # Read before the aliases: a rerun adds its alias and only then gives up its lease.
        leased = Stage.objects.filter(leased_until__gt=batch.now, provider__in=_providers())
        self.being_queued = set(leased.values_list("operation__name", flat=True))
        aliases = Alias.objects.filter(value__in=job_ids, stage__provider__in=_providers())
        stage_ids = dict(aliases.order_by("stage_id").values_list("value", "stage_id"))
        batch.lock_stages(stage_ids.values())
        self.stages = {job: batch.stages[pk] for job, pk in stage_ids.items() if pk in batch.stages}
        self.runs: dict[str, list[Run]] = defaultdict(list)
        for run in Run.objects.filter(job__in=job_ids).order_by("started_at", "id").select_for_update():
            self.runs[run.job].append(run)
        self.taken: list[list[Run]] = []
        self.finished: list[Run] = []
        self.later: list[Run] = []

    def run(self) -> bool:
        held = [
            job
            for job, runs in self.runs.items()
            if job not in self.stages and runs[0].task in self.being_queued
        ]
        for job in self.runs.keys() - held:
            self._judge(job)
        self._take()
        Run.objects.filter(id__in=[run.id for run in self.finished]).delete()
        Run.objects.bulk_update(self.later, ["review_at"])
        return not held

    def _judge(self, job: str) -> None:
        now, runs = self.batch.time, self.runs[job]
        live = [run for run in runs if not run.ending and self._is_running(run)]
        ended = [run for run in runs if run not in live]
        for run in ended:
            run.ending = run.ending or Ending.LOST
        self._put_off([run for run in live if run.review_at <= now], now + self.options.watch_lost_after)
        if not ended:
            return
        if job in self.stages and _is_other_work(self.stages[job], ended[0]):
            del self.stages[job]
        if job not in self.stages:
            ended = self._without_earlier_work(ended)
        stage, task = self.stages.get(job), self.options.task(ended[0].task)
        # A rerun has retries of its own, and a person need not hear of each.
        is_retrying = not verdicts.has_succeeded(ended) and verdicts.retry_by(ended[-1]) > now
        has_news = stage is not None and not (is_retrying and stage.state == State.ACCEPTED)
        # Celery queues a retry before the failed run has ended, so the retry may end first.
        is_early = all(run.ending == Ending.RAISED for run in ended) and any(
            run.started_at < ended[-1].started_at for run in live
        )
        if not is_early and (has_news or verdicts.needs_a_person(ended, task.safe_to_repeat, now)):
            self.taken.append(ended)
        elif live:
            self._put_off(ended, now + self.options.watch_lost_after)
        elif (kept_until := verdicts.kept_until(ended[-1])) > now:
            self._put_off(ended, kept_until)
        elif is_retrying and not verdicts.is_left_to_its_operation(ended[-1]):
            self._put_off(ended, verdicts.retry_by(ended[-1]))
        else:
            self.finished += ended

    def _is_running(self, run: Run) -> bool:
        """A job that holds the interpreter's lock cannot report, so a process that we can see decides."""
        alive = _is_alive(run, self.batch.time)
        return run.review_at > self.batch.time if alive is None else alive

    def _without_earlier_work(self, runs: list[Run]) -> list[Run]:
        """Where an id is used again after a clean success, that success is no part of this job."""
        while len(runs) > 1 and runs[0].ending == Ending.SUCCEEDED and _follows(runs[1], runs[0].seen_at):
            self.finished.append(runs[0])
            runs = runs[1:]
        return runs

    def _put_off(self, runs: list[Run], until: float) -> None:
        for run in runs:
            run.review_at = until
        self.later += runs

    def _take(self) -> None:
        new = [runs for runs in self.taken if runs[0].job not in self.stages]
        # The last run's arguments are the ones to use again, since a retry may narrow them.
        latest = [copy(runs[-1]) for runs in new]
        for run, runs in zip(latest, new, strict=True):
            run.started_at = runs[0].started_at
            if runs[0].succeeded_before:
                runs.insert(0, _earlier_success(runs[0]))
        described = [(run, reruns.handler(run.queue), self.options.task(run.task).team) for run in latest]
        self.stages |= watched.add_operations(self.batch, described)
        JobMessage.objects.bulk_create(
            JobMessage(operation_id=self.stages[run.job].operation_id, signed=run.message)
            for run in latest
            if run.message
        )
        for runs in self.taken:
            stage, last = self.stages[runs[0].job], runs[-1]
            retry_by = verdicts.retry_by(last) if last.queue in jobs.KEEP_THEIR_RETRIES else 0
            watched.take_runs(self.batch, stage, runs, retry_by)
            self.finished += runs


def _providers() -> list[str]:
    return [reruns.provider_name(queue) for queue in conf.watching().watch]


def _is_other_work(stage: Stage, run: Run) -> bool:
    facts = stage.facts
    if run.id in facts.runs or facts.awaiting_runs:
        return False
    # Its arguments are gone, so nothing could be done about it under that record.
    is_erased = stage.operation.erased_at is not None
    return is_erased or (stage.state == State.DONE and _follows(run, max(send.at for send in facts.sends)))


def _follows(run: Run, success_at: float) -> bool:
    return run.key_may_be_reused and run.started_at > success_at


def _earlier_success(run: Run) -> Run:
    """Its own row went when it succeeded. Only the queue remembers it."""
    at, log = run.started_at - 0.001, AttemptLog(saw_requests=False).dump()
    return Run(
        id=f"before-{run.id}", job=run.job, ending=Ending.SUCCEEDED, started_at=at, seen_at=at, log=log
    )


def _keep_waiting_for_reruns(now: datetime) -> None:
    has_runs = Exists(Alias.objects.filter(stage=OuterRef("pk"), value__in=Run.objects.values("job")))
    soon = now + timedelta(seconds=reruns.RESULT_DUE_IN / 2)
    waiting = Stage.objects.filter(
        has_runs, state=State.ACCEPTED, provider__in=_providers(), review_at__lt=soon
    )
    if ids := list(waiting.values_list("id", flat=True)[:CHUNK]):
        with locked_batch() as batch:
            for stage in batch.lock_stages(ids):
                watched.keep_waiting(batch, stage, batch.time + reruns.RESULT_DUE_IN)
