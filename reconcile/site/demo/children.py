"""Forked processes that do not outlive the demo, however it ends."""

import multiprocessing
import os
import signal
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

from django.core.management.base import CommandError
from django.db import connections

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
STOP_WAIT = 10.0


class Children:
    def __init__(self) -> None:
        self._processes: list[Any] = []

    def __enter__(self) -> Self:
        return self

    def start(self, name: str, work: Callable[[], object]) -> None:
        connections.close_all()
        process = multiprocessing.get_context("fork").Process(
            target=_run_child, args=(work, os.getpid()), name=name
        )
        self._processes.append(process)
        process.start()

    def watch(self, seconds: float, log: Path) -> None:
        time.sleep(seconds)
        for process in self._processes:
            if not process.is_alive():
                raise CommandError(f"The {process.name} stopped, so the demo has too. See {log}.")

    def __exit__(self, *error: object) -> None:
        started = [process for process in self._processes if process.pid]
        for process in started:
            process.terminate()
        deadline = time.monotonic() + STOP_WAIT
        for process in started:
            while process.is_alive() and time.monotonic() < deadline:
                time.sleep(0.05)
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)  # Ends any process that the child has left behind.
            process.kill()
            process.join()


def _run_child(work: Callable[[], object], parent: int) -> None:
    os.setsid()  # Ctrl-C then reaches the demo alone, which stops the rest in order.
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_DFL)
    threading.Thread(target=_stop_when_orphaned, args=(parent,), daemon=True).start()
    work()


def _stop_when_orphaned(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(0.3)
    os.kill(os.getpid(), signal.SIGTERM)
