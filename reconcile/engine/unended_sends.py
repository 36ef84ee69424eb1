"""Whether a send that gave no word can still make its request. An expired lease does not say."""

import os
import socket
import time
from functools import cache
from pathlib import Path

import psutil

CLOCK_SLACK = 5.0
PROCESS_NAMESPACE = Path("/proc/self/ns/pid")
MACHINES_OWN = 0xEFFFFFFC  # Linux gives its first PID namespace this number at every boot.

# The stage's id and the attempt of each send whose function is running in this process.
calls: set[tuple[int, int]] = set()
os.register_at_fork(after_in_child=calls.clear)


def worker_name() -> str:
    return f"{_host()}:{os.getpid()}"


@cache
def _host() -> str:
    """Containers can share a host name and not see each other's processes, so each adds its namespace."""
    namespace = PROCESS_NAMESPACE.stat().st_ino if PROCESS_NAMESPACE.exists() else MACHINES_OWN
    return socket.gethostname()[:64] + ("" if namespace == MACHINES_OWN else f"~{namespace:x}")


def has_ended(worker: str, stage_id: int, attempt: int, began: float, now: float) -> bool:
    """True only if this process can see that it has. Another machine's process may just be frozen."""
    if worker == worker_name():
        return (stage_id, attempt) not in calls
    return is_running(worker, began, now) is False


def is_running(worker: str, began: float, now: float) -> bool | None:
    """Of the process that had this name when it `began` some work. None if it is stopped, or out of sight."""
    host, _, pid = worker.rpartition(":")
    if host != _host() or not pid.isdigit():
        return None
    try:
        process = psutil.Process(int(pid))
        # The database's clock may differ from this machine's, or have jumped, so both readings must agree.
        took_over_the_id = process.create_time() - CLOCK_SLACK > max(began, time.time() - (now - began))
        status = process.status()
    except psutil.NoSuchProcess:
        return False
    except psutil.AccessDenied:
        return None
    if took_over_the_id or status == psutil.STATUS_ZOMBIE:
        return False
    return None if status == psutil.STATUS_STOPPED else True
