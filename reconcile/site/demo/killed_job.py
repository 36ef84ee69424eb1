"""The demo's watched job: a django-q2 task whose worker is killed while it waits for the provider."""

import os
import signal
from contextlib import suppress

from django_q.brokers import get_broker
from django_q.tasks import async_task

from reconcile.db import clock
from reconcile.engine.unended_sends import is_running
from reconcile.models import OperationRecord
from reconcile.models.watching import Run
from reconcile.site.demo import renewals
from reconcile.site.demo.faults import MERCHANT, account

TASK = f"{renewals.__name__}.charge"


def record() -> OperationRecord | None:
    return OperationRecord.objects.filter(name=TASK).order_by("id").first()


def enqueue() -> None:
    """The provider will make the charge, and keep its reply back."""
    if record() or Run.objects.exists():
        return
    account("billing").script("hang")
    get_broker().purge_queue()  # A start that was cut short may have left one.
    async_task(TASK, MERCHANT, card="4242424242424242", amount=4900)


def kill_in_mid_call() -> bool:
    """True once the job is in the console."""
    if record():
        return True
    for run in Run.objects.filter(task=TASK, ending="") if account("billing").effects() else ():
        if is_running(run.worker, run.started_at, clock.time_now()):
            with suppress(ProcessLookupError):
                os.kill(int(run.worker.rpartition(":")[2]), signal.SIGKILL)
    return False
