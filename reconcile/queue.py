"""The django-q2 clusters, one for each lane. This is the only module that imports django-q2.

The tables are the truth, so the only task is "drain this lane", and the broker makes one whenever a
process is free for it. Nothing is stored in a queue, so nothing there can be lost, repeated or unreadable
to another release. The settings are made in this process alone, which leaves a host's own cluster be.
"""

import ctypes
import gc
import logging
import multiprocessing
import os
import select
import signal
import threading
import time
import uuid
from collections.abc import Mapping
from typing import Any

from django.db import connections
from django.utils import timezone
from django_q.brokers import Broker
from django_q.cluster import Cluster
from django_q.conf import Conf
from django_q.signals import post_spawn
from django_q.signing import SignedPackage

from reconcile import logs
from reconcile.engine import service

_CLUSTER = {
    "QUEUE_LIMIT": None,
    "TIMEOUT": None,  # Each call has a deadline of its own.
    "RECYCLE": 1,  # A drain returns only to stop, or to have its process replaced.
    "MAX_RSS": None,
    "SCHEDULER": False,  # The host's schedules are for the host's cluster.
    "SYNC": False,
    "CPU_AFFINITY": 0,
    "DAEMONIZE_WORKERS": False,  # A stage may start a process.
    "GUARD_CYCLE": 0.2,
}


class _Stop:
    """Shared by forking. It takes no lock, which a killed process could leave held."""

    def __init__(self) -> None:
        self._flag = multiprocessing.RawValue(ctypes.c_bool, False)
        self.supervisor = os.getpid()

    def set(self, *_: Any) -> None:
        self._flag.value = True

    def is_set(self) -> bool:
        return self._flag.value


_stop: _Stop


class LaneBroker(Broker):
    def __init__(self, list_key: str, sweeps: bool) -> None:
        super().__init__(list_key)
        self._sweeps = sweeps
        self._wanted, self._want = os.pipe()
        self.cluster = Cluster(self)

    @staticmethod
    def get_cache() -> None:
        return None

    def ping(self) -> bool:
        # The first thing that a sentinel calls. SIGTERM to the whole group must stop it in order too.
        signal.signal(signal.SIGTERM, _stop.set)
        post_spawn.connect(self._ask_for_a_task)
        threading.Thread(target=_end_with_supervisor, args=(self.cluster,), daemon=True).start()
        return True

    def _ask_for_a_task(self, **_: Any) -> None:
        os.write(self._want, b".")

    def dequeue(self) -> list[tuple[str, str]]:
        """One task for each new process, so that none waits in the cluster's own queue."""
        if not select.select([self._wanted], [], [], 0.1)[0] or not os.read(self._wanted, 1):
            return []
        task = {
            "id": uuid.uuid4().hex,
            "name": f"drain {self.list_key}",
            "func": f"{__name__}.drain",
            "args": (self.list_key, self._sweeps),
            "kwargs": {},
            "started": timezone.now(),
            "save": False,
        }
        return [("", SignedPackage.dumps(task))]


def _end_with_supervisor(cluster: Cluster) -> None:
    """A worker that was killed leaves no processes behind to run old code."""
    while os.getppid() == _stop.supervisor:
        time.sleep(0.2)
    _stop.set()
    cluster.stop_event.set()


def drain(lane: str, sweeps: bool) -> None:
    """The task. It never raises, because django-q2 would store the exception's text."""
    sentinel = os.getppid()

    def orphaned() -> bool:
        return os.getppid() != sentinel

    try:
        if not _stop.is_set():
            service.serve(lane, lambda: _stop.is_set() or orphaned(), sweeps=sweeps)
    except Exception as error:
        logs.failure("worker_failed", error, lane=lane)
        time.sleep(1)
    if orphaned():
        os._exit(1)


def run(processes: Mapping[str, int]) -> bool:
    """Run a cluster for each lane until SIGTERM or SIGINT. False if one ended by itself."""
    global _stop
    _stop = _Stop()
    logging.getLogger("django-q").setLevel(logging.WARNING)
    connections.close_all()
    gc.freeze()  # What is imported stays shared between the processes, and out of their collections.
    clusters = [LaneBroker(lane, sweeps=not index).cluster for index, lane in enumerate(processes)]
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, _stop.set)
    for cluster, (lane, count) in zip(clusters, processes.items(), strict=True):
        for name, value in {**_CLUSTER, "WORKERS": count, "CLUSTER_NAME": f"reconcile-{lane}"}.items():
            setattr(Conf, name, value)
        cluster.start()
    while not _stop.is_set() and all(cluster.sentinel.is_alive() for cluster in clusters):
        time.sleep(0.1)
    asked = _stop.is_set()
    _stop.set()
    for cluster in clusters:
        if cluster.sentinel.is_alive():
            cluster.stop_event.set()
    for cluster in clusters:
        cluster.sentinel.join()
    return asked
