"""Following a watched job from the test's process."""

import itertools
import json
import math
import traceback
from dataclasses import replace

from django.db import connection

from reconcile.cases import reports
from reconcile.models import OperationRecord, Stage
from reconcile.models.watching import Run
from reconcile.queues.jobs import Failure, Job, Success
from reconcile.watching import journal, review, watcher
from tests.support import wait_for
from tests.watching import jobs

_scripts = itertools.count()


def report_of(key):
    """As `reconcile list --json` gives its one stage, or None."""
    found = reports.describe(list(OperationRecord.objects.filter(key=key)))
    return found[0]["stages"]["run"] if found else None


def standing(key):
    """Its state, and the reason of its open case."""
    stage = report_of(key)
    return stage and (stage["state"], stage["case"] and stage["case"]["reason"])


def outcomes(key):
    return [attempt["outcome"] for attempt in report_of(key)["attempts"]]


class Watched:
    def __init__(self, queue, approved, folder):
        self.queue, self.name, self.approved, self.folder = queue, queue.name, approved, folder

    def script(self, *words):
        path = self.folder / f"script-{next(_scripts)}"
        path.write_text(" ".join(words))
        return str(path)

    def choose(self, **by_queue):
        return by_queue.get(self.name, {})

    def wait(self, key, state, reason):
        """Sweeps until the job stands so."""

        def reached():
            review.sweep()
            return standing(key) == (state, reason)

        try:
            wait_for(reached)
        except AssertionError:
            raise AssertionError(f"Wanted {state, reason}, and have {report_of(key)}.") from None
        return report_of(key)

    def wait_for_runs(self, script, count):
        return wait_for(lambda: len(runs := jobs.runs_of(script)) >= count and runs, f"{count} runs")

    def wait_until_idle(self):
        def is_idle():
            review.sweep()
            return not self.queue.call(jobs.waiting, self.name) and not Run.objects.exists()

        wait_for(is_idle, "the queue to be idle")

    def approve(self, *keys):
        return self.approved(Stage.objects.filter(operation__key__in=keys))

    def sweep(self):
        """The real command, which is all of Reconcile that runs."""
        self.queue.manage("reconcile", "sweep", check=True)


class FakeQueue:
    """A queue in the test's own thread, for what does not depend on the library. It stands in for Celery."""

    def __init__(self):
        self.watcher, self.queued = watcher.QueueWatcher("celery"), []

    def run(self, function, *args, key="job-1", task="shop.tasks.charge", retry_in=None, job=None, **kwargs):
        described = Job(task, key, args, kwargs, function, pack=lambda: json.dumps([task, key]).encode())
        self.watcher.begin(lambda: replace(described, **(job or {})))
        ending, result = Success(retry_in), None
        try:
            result = function(*args, **kwargs)
        except Exception as error:
            ending = Failure(traceback.format_exc(), isinstance(error, TimeLimit), retry_in=retry_in)
        self.watcher.end(key, lambda: ending)
        return result

    def enqueue_again(self, message):
        self.queued.append(json.loads(message))
        return Job(*self.queued[-1])


class TimeLimit(Exception):
    pass


class JournalInThisThread(journal.Journal):
    """It writes at once, on the test's connection."""

    def _serve(self):
        pass

    def note(self, row, wait):
        self._connection, self._clock_read_at = connection, -math.inf
        self._notes.put((row, None))
        self._collect()
        self._write_due()
