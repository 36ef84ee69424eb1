"""The soak's faults: which come in what order, and how each is done."""

import random
import signal
import threading
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field

import psutil

from benchmarks import mischief
from benchmarks.disk import Disk
from benchmarks.processes import Fleet, Worker
from reconcile.testing.postgres import Postgres
from reconcile.testing.proxy import TcpProxy
from reconcile.testing.sandbox import Account

PROCESS_FAULTS = ["kill_caller", "pause", "kill_worker", "kill_caller", "kill_any"]
DATABASE_FAULTS = ["crash_database", "restart_database"]
NETWORK_FAULTS = ["cut_connections", "cut_after_commit"]
PAST_THE_LEASE = 1.5
DISK_FULL_FOR = 3
SPREAD = 0.25  # work is fed just before each fault, which would otherwise always meet its first stage


def plan(seed: int, processes: int, restarts: int, cuts: int, full_disks: int) -> list[str]:
    """The same seed gives every contender the same faults in the same order."""
    groups = (PROCESS_FAULTS, processes), (DATABASE_FAULTS, restarts), (NETWORK_FAULTS, cuts)
    faults = [names[number % len(names)] for names, count in groups for number in range(count)]
    faults += ["fill_disk"] * full_disks
    random.Random(seed).shuffle(faults)
    return faults


def script_provider(account: Account, seed: int, timeout: float) -> None:
    account.script("drop_reply", rate=0.01, seed=seed)
    account.script("drop_request", rate=0.002, seed=seed + 1)
    account.script("fail_after_commit", rate=0.002, seed=seed + 2)
    account.script("slow", rate=0.001, seed=seed + 3, seconds=timeout + 1)
    account.script("fail", rate=0.01, seed=seed + 4, on="lookup")
    account.script("rate_limit", match=mischief.SECOND_OF_TWO, every=2, retry_after="0")


@dataclass
class Havoc:
    """Each public method but `strike` and `calm` is a fault.

    The first worker is never killed, so that its memory can be followed for the whole run.
    """

    fleet: Fleet
    postgres: Postgres
    proxy: TcpProxy
    disk: Disk
    provider_port: int
    lease: float
    random: random.Random
    calls_in_flight: Callable[[], int]
    struck: Counter[str] = field(default_factory=Counter)
    struck_mid_call: int = 0
    _paused: set[Worker] = field(default_factory=set)
    _timers: list[threading.Timer] = field(default_factory=list)

    def strike(self, fault: str) -> None:
        time.sleep(self.random.uniform(0, SPREAD))
        getattr(self, fault)()
        self.struck[fault] += 1

    def calm(self) -> None:
        """Waits until every pause has ended and the disk has room."""
        for timer in self._timers:
            timer.join()
        self.proxy.clear_script()

    def kill_worker(self) -> None:
        """SIGKILL to a worker and all its children, as when a machine is lost."""
        self._victim(self.fleet.workers[1:])[0].restart()

    def kill_caller(self) -> None:
        """SIGKILL to one process that calls the provider, as the out-of-memory killer would."""
        self._kill(self._victim(self.fleet.workers[1:])[1])

    def kill_any(self) -> None:
        """SIGKILL to any one process, supervisors included."""
        self._kill(self._victim(self.fleet.workers[1:])[0].tree())

    def pause(self) -> None:
        worker = self._victim(self.fleet.workers)[0]
        self._paused.add(worker)
        worker.signal(signal.SIGSTOP)

        def resume() -> None:
            worker.signal(signal.SIGCONT)
            self._paused.discard(worker)

        self._later(self.lease + PAST_THE_LEASE, resume)

    def crash_database(self) -> None:
        self._await_calls()
        self.postgres.crash()
        self.postgres.start()

    def restart_database(self) -> None:
        self._await_calls()
        self.postgres.restart()

    def cut_connections(self) -> None:
        self._await_calls()
        self.proxy.cut_all()

    def cut_after_commit(self) -> None:
        """The commit happens, and the worker is never told."""
        self.proxy.cut(after=b"COMMIT", times=3)

    def fill_disk(self) -> None:
        """It stays full until a write has really been refused, and a little longer."""
        refused, give_up = self.disk.refused_writes, time.monotonic() + 4 * self.lease
        self.disk.fill()
        while self.disk.refused_writes == refused and time.monotonic() < give_up:
            self.fleet.revive()
            time.sleep(0.1)
        self._later(DISK_FULL_FOR, self.disk.free)

    def _later(self, seconds: float, action: Callable[[], None]) -> None:
        self._timers.append(timer := threading.Timer(seconds, action))
        timer.daemon = True
        timer.start()

    def _kill(self, among: list[psutil.Process]) -> None:
        with suppress(IndexError, psutil.NoSuchProcess):  # it has just died by itself
            self.random.choice(among).kill()

    def _await_calls(self) -> None:
        """A fault that finds everyone idle proves little."""
        give_up = time.monotonic() + 1
        while time.monotonic() < give_up:
            if self.calls_in_flight():
                self.struck_mid_call += 1
                return
            time.sleep(0.02)

    def _victim(self, among: list[Worker]) -> tuple[Worker, list[psutil.Process]]:
        """A worker and its processes that call the provider. One that has yet to call is a last resort."""
        give_up = time.monotonic() + 1
        while True:
            self.fleet.revive()
            trees = {worker: worker.tree() for worker in among if worker not in self._paused}
            sockets = psutil.net_connections("tcp4")
            pids = {each.pid for each in sockets if each.raddr and each.raddr[1] == self.provider_port}
            callers = {worker: [each for each in tree if each.pid in pids] for worker, tree in trees.items()}
            choices = [(worker, found) for worker, found in callers.items() if found]
            if choices or (trees and time.monotonic() > give_up):
                self._await_calls()
                return self.random.choice(choices or list(trees.items()))
            time.sleep(0.1)
