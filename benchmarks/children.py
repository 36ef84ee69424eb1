"""The processor time of a parent with many children, against a tenth as many and against plain operations.

Two workers run each child's one call. The time is theirs and this process's, and not the database's.
"""

import argparse
import time
from collections.abc import Callable
from pathlib import Path

import psutil

from benchmarks import host, report
from reconcile.testing.sandbox import Account


def processor_time() -> float:
    """Of this process and its workers."""
    me = psutil.Process()
    workers = [each for each in me.children(recursive=True) if "benchmarks.host" in each.cmdline()]
    return sum(each.cpu_times().user + each.cpu_times().system for each in (me, *workers))


def measure(account: Account, size: int, start: Callable[[], object]) -> dict[str, float]:
    from reconcile.models import OperationRecord

    account.reset()
    began, used = time.monotonic(), processor_time()
    start()
    host.wait_for(lambda: not OperationRecord.objects.filter(settled_at=None).exists(), every=0.5)
    if (effects := account.counts()["effects"]) != size:
        raise SystemExit(f"The provider has {effects:,} effects, not {size:,}.")
    return {"seconds": round(time.monotonic() - began, 1), "processor": round(processor_time() - used, 1)}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.children", description=__doc__)
    parser.add_argument("--children", type=report.positive, default=10_000)
    parser.add_argument("--json", type=Path, default=Path(".data/benchmarks/children.json"))
    options = parser.parse_args()
    many, few = options.children, max(options.children // 10, 1)
    with host.project() as sandbox, host.workers(2):
        account, parent, one = sandbox.account("plain"), host.operation("parent"), host.operation("one")
        plain = [{"key": number} for number in range(few)]
        measure(account, 10, lambda: parent.start("warm", {"size": 10}))
        results = {
            "plain": measure(account, few, lambda: one.start_many(plain, lane="interactive")),
            "few": measure(account, few, lambda: parent.start("few", {"size": few})),
            "many": measure(account, many, lambda: parent.start("many", {"size": many})),
        }
    print(results)
    report.save(options.json, {"machine": report.machine(), **results})


if __name__ == "__main__":
    main()
