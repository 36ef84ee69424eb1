"""The harness's hold on a contender: its desk, and its workers with all their children."""

import json
import os
import signal
import subprocess
import sys
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import psutil

from benchmarks.lineup import Contender
from benchmarks.workload import Setup

ROOT = Path(__file__).resolve().parents[1]


class ContenderFailed(Exception):
    def __init__(self, what: str, log: Path) -> None:
        super().__init__(f"{what} The end of its log:\n{log.read_text(errors='replace')[-3000:]}")


def cpu_seconds(processes: list[psutil.Process]) -> float:
    """With that of their children that have ended."""
    total = 0.0
    for process in processes:
        with suppress(psutil.Error):
            total += sum(process.cpu_times()[:4])
    return total


def launch(contender: Contender, role: str, setup: Setup, log: Path) -> "subprocess.Popen[str]":
    with log.open("a") as output:
        return subprocess.Popen(
            [sys.executable, "-m", "benchmarks.contenders", contender.module, role],
            cwd=ROOT,
            env=setup.environment(),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE if role == "desk" else output,
            stderr=output,
            text=True,
            start_new_session=True,
        )


class Desk:
    """Calls a contender's functions in a process of its own, as the application would."""

    def __init__(self, contender: Contender, setup: Setup, log: Path) -> None:
        self.title, self.log = contender.title, log
        self.process = launch(contender, "desk", setup, log)

    def ask(self, function: str, *arguments: Any) -> Any:
        assert self.process.stdin and self.process.stdout
        print(json.dumps([function, *arguments]), file=self.process.stdin, flush=True)
        if not (answer := self.process.stdout.readline()):
            raise ContenderFailed(f"{self.title} failed in {function}().", self.log)
        return json.loads(answer)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.process.kill()
        self.process.communicate()


class Worker:
    """One run of a contender's worker command, treated as systemd treats a service."""

    def __init__(self, contender: Contender, setup: Setup, log: Path) -> None:
        self._launch = lambda: launch(contender, "worker", setup, log)
        self.process = self._launch()
        self.restarts = 0

    @property
    def running(self) -> bool:
        return self.process.poll() is None

    def tree(self) -> list[psutil.Process]:
        """The worker and its descendants, even those whose parent has died or that lead their own group."""
        found = []
        for pid in psutil.pids():
            with suppress(OSError, psutil.Error):
                if os.getsid(pid) == self.process.pid:
                    found.append(psutil.Process(pid))
        for process in list(found):
            if process.pid == self.process.pid:
                with suppress(psutil.Error):
                    found += [child for child in process.children(recursive=True) if child not in found]
        return found

    def signal(self, how: signal.Signals) -> None:
        for process in self.tree():
            with suppress(psutil.Error):
                process.send_signal(how)

    def megabytes(self, measure: str = "pss") -> float:
        total = 0
        for process in self.tree():
            with suppress(psutil.Error):
                total += getattr(process.memory_full_info(), measure)
        return total / 1e6

    def kill(self) -> None:
        self.signal(signal.SIGKILL)
        self.process.communicate()
        self.signal(signal.SIGKILL)  # any that were being forked

    def restart(self) -> None:
        self.kill()
        self.process = self._launch()
        self.restarts += 1


class Fleet:
    def __init__(self, contender: Contender, setup: Setup, log: Path) -> None:
        slots = range(setup.options["workers"])
        self.workers = [Worker(contender, replace(setup, slot=slot), log) for slot in slots]

    def revive(self) -> None:
        for worker in self.workers:
            if not worker.running:
                worker.restart()

    def signal(self, how: signal.Signals) -> None:
        for worker in self.workers:
            worker.signal(how)

    def megabytes(self) -> float:
        return sum(worker.megabytes() for worker in self.workers)

    def cpu_seconds(self) -> float:
        return sum(cpu_seconds(worker.tree()) for worker in self.workers)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        for worker in self.workers:
            worker.process.terminate()
            worker.signal(signal.SIGCONT)
        for worker in self.workers:
            with suppress(subprocess.TimeoutExpired):
                worker.process.wait(10)
            worker.kill()
