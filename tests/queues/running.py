"""What the tests of RUN_ON share. Most of it is called in a process that has the queue's settings."""

import os
import signal

from django.conf import settings
from django.db import transaction

from reconcile import run_on
from reconcile.core import registry
from reconcile.models import Attempt


def use(queue, **options):
    """Only the queue's processes get the setting, so work that the test itself starts loses its message."""
    queue.settings["RECONCILE"] = {**settings.RECONCILE, "RUN_ON": queue.name, "LISTEN": True, **options}


def start(*keys, name="notice", lane=None, **input):
    return [registry.latest(name).start(key, {"key": key, **input}, lane=lane).id for key in keys]


def start_many(count):
    return registry.latest("notice").start_many({"key": f"bulk-{n}", "input": {}} for n in range(count))


def start_and_die(key):
    with transaction.atomic():
        transaction.on_commit(lambda: os.kill(os.getpid(), signal.SIGKILL))
        start(key)


def send(name, *arguments):
    run_on._send(name, "interactive", *arguments)


def kill_the_worker_of(record):
    """It is a child of the queue's process, or that process itself."""
    worker = Attempt.objects.filter(stage__operation=record).latest("id").worker
    os.kill(int(worker.rpartition(":")[2]), signal.SIGKILL)
