"""The parent of a worker's processes. It starts them, watches them from outside, and replaces them.

It runs none of the host's code and never uses the database, so nothing that stops them can stop it.
"""

import gc
import logging
import multiprocessing
import os
import signal
import sys
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from multiprocessing.process import BaseProcess
from typing import Any, NoReturn

import psutil

from reconcile import logs
from reconcile.core import sentry
from reconcile.core.states import Lane
from reconcile.db import clock, django_internals
from reconcile.engine import stuck_on_change
from reconcile.engine.suspects import Suspects
from reconcile.worker.lane import serve, serve_suspects
from reconcile.worker.pulse import Pulse, Silence
from reconcile.worker.runner import RETIRE_PATIENCE

LOOK_EVERY = 0.1
STOP_GRACE = 90.0  # After its last call, for the last results and the host's receivers.
LONE_PROCESSES = 8  # For each lane, while there are suspects.
RETIRING_PROCESSES = 4  # So many may still be finishing for each process at work. Then a replacement waits.
# New objects between collections of cycles. With Python's 700, every step in flight is examined many times.
COLLECT_AFTER = 20_000
SHORTEST_LIFE = 1.0  # A process that ends sooner is not replaced until then.


@dataclass(eq=False)
class Child:
    process: BaseProcess
    lane: str
    lone: bool
    pulse: Pulse
    started_at: float = field(default_factory=time.monotonic)
    silence: Silence = field(default_factory=Silence)
    ending: Silence = field(default_factory=Silence)
    killed: bool = False


class Supervisor:
    def __init__(self, processes: Mapping[str, int]) -> None:
        self._processes = processes
        self._suspects = {lane: Suspects() for lane in processes}
        self._children: list[Child] = []
        self._start_at = {(lane, lone): 0.0 for lane in processes for lone in (False, True)}
        self._pid = os.getpid()
        self._asked = False  # Each process has its own copy, which its own signals set.

    def run(self) -> None:
        """Until SIGTERM or SIGINT. Whatever ends it, its processes are stopped first."""
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, self._ask_to_stop)
        stuck_on_change.share_with_children()
        django_internals.close_before_fork()
        gc.freeze()  # What is imported stays shared between the processes, and out of their collections.
        gc.set_threshold(COLLECT_AFTER)
        try:
            while not self._asked:
                self._watch()
                self._start_missing()
                time.sleep(LOOK_EVERY)
        finally:
            self._stop()

    def _ask_to_stop(self, *_: Any) -> None:
        self._asked = True

    def _watch(self, stopping: bool = False) -> None:
        for child in list(self._children):
            shared = child.pulse.shared
            if not child.process.is_alive():
                self._reap(child)
            elif child.silence.measure(shared.beats) > shared.allowed:
                self._kill(child, "no_progress")
            elif (stopping or shared.retiring) and clock.ticks() > shared.calls_end_at:
                patience = STOP_GRACE if stopping else STOP_GRACE + RETIRE_PATIENCE
                if child.ending.measure(stopping) > patience:
                    self._kill(child, "did_not_end")

    def _reap(self, child: Child) -> None:
        self._children.remove(child)
        if status := child.process.exitcode:
            logs.event("process_died", logging.ERROR, lane=child.lane, pid=child.process.pid, status=status)
        self._start_at[child.lane, child.lone] = child.started_at + SHORTEST_LIFE
        child.process.close()

    def _kill(self, child: Child, reason: str) -> None:
        if not child.killed:
            child.killed = True
            logs.event("process_killed", logging.ERROR, lane=child.lane, pid=child.process.pid, reason=reason)
            _kill_descendants(child.process.pid)
            child.process.kill()

    def _start_missing(self) -> None:
        for (lane, lone), start_at in self._start_at.items():
            alike = [child for child in self._children if (child.lane, child.lone) == (lane, lone)]
            at_work = sum(not child.pulse.shared.retiring for child in alike)
            wanted = LONE_PROCESSES if lone else self._processes[lane]
            has_room = at_work < wanted and len(alike) < wanted * (1 + RETIRING_PROCESSES)
            if has_room and start_at <= time.monotonic() and (not lone or self._suspects[lane].are_waiting()):
                self._start(lane, lone)

    def _start(self, lane: str, lone: bool) -> None:
        pulse = Pulse()
        fork = multiprocessing.get_context("fork")
        process = fork.Process(target=self._be_child, args=(lane, lone, pulse), name=f"reconcile-{lane}")
        process.start()
        self._children.append(Child(process, lane, lone, pulse))

    def _be_child(self, lane: str, lone: bool, pulse: Pulse) -> NoReturn:
        def should_stop() -> bool:
            return self._asked or os.getppid() != self._pid  # An orphan must not go on running old code.

        status = 1
        try:
            if lone:
                serve_suspects(lane, should_stop, self._suspects[lane], pulse)
            else:
                # Beside busy interactive work the sweep would fall behind, and slow that work down.
                sweeps = lane == Lane.BULK or Lane.BULK not in self._processes
                serve(lane, should_stop, sweeps=sweeps, suspects=self._suspects[lane], pulse=pulse)
            status = 0
        except BaseException as error:
            logs.failure("worker_failed", error, lane=lane)
        finally:
            with suppress(BaseException):
                _kill_descendants(os.getpid())
                logging.shutdown()
                sys.stdout.flush()
                sentry.flush()
            os._exit(status)  # An ordinary exit would wait for threads that may never end.

    def _stop(self) -> None:
        for child in self._children:
            child.process.terminate()
        while self._children:
            time.sleep(LOOK_EVERY / 5)
            self._watch(stopping=True)


def _kill_descendants(pid: int | None) -> None:
    """A program that a stage started could still make the effect after the stage's process has gone."""
    with suppress(psutil.Error):
        for descendant in psutil.Process(pid).children(recursive=True):
            with suppress(psutil.Error, OSError):
                if os.getsid(descendant.pid) == os.getsid(0):  # A session of its own means to stay.
                    descendant.kill()


def run(processes: Mapping[str, int]) -> None:
    """Run so many processes for each lane."""
    Supervisor(processes).run()
