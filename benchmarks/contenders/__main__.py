"""Runs a contender's worker, or its desk: a process that answers the harness's calls, one a line."""

import importlib
import json
import os
import random
import signal
import sys
import threading
import time
from types import ModuleType


def trickle(contender: ModuleType, keys: list[str], gap: float) -> list[float]:
    """Enqueues at uneven times, so as not to fall into step with a poller."""
    gaps, commits = random.Random(0), []
    for key in keys:
        time.sleep(gap * gaps.uniform(0.5, 1.5))
        commits.append(contender.enqueue([key]))
    return commits


def desk(contender: ModuleType) -> None:
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # what libraries print must not be taken for an answer
    for line in sys.stdin:
        name, *arguments = json.loads(line)
        result = trickle(contender, *arguments) if name == "trickle" else getattr(contender, name)(*arguments)
        print(json.dumps(result), file=answers, flush=True)


def die_with_harness() -> None:
    os.read(0, 1)  # returns when the harness's end of the pipe closes
    os.killpg(0, signal.SIGKILL)


if __name__ == "__main__":
    module, role = sys.argv[1:]
    program = importlib.import_module(f"benchmarks.contenders.{module}")
    if role == "desk":
        desk(program)
    else:
        threading.Thread(target=die_with_harness, daemon=True).start()
        program.work()
