"""Drive the real engine through seeded histories of faults, and judge each on the providers' ledgers."""

import argparse
import multiprocessing
import os
import sys
import time
from collections import Counter, defaultdict
from contextlib import nullcontext
from pathlib import Path

import django

simulation = None  # Made once, before forking.


def run(seed, suits=None):
    ending = simulation.run(seed, suits)
    ending.story = ending.story if ending.failure else []
    return ending


def run_many(seeds, processes):
    started, seen, failed, kinds = time.monotonic(), Counter(), 0, defaultdict(list)
    with multiprocessing.get_context("fork").Pool(processes) if processes > 1 else nullcontext() as pool:
        for ending in pool.imap(run, seeds, 10) if pool else map(run, seeds):
            seen.update(set(ending.seen))
            if ending.failure:
                failed += 1
                kinds[ending.kind].append(ending.seed)
                print(
                    f"Seed {ending.seed} ({len(ending.story)} lines, {ending.kind}): {ending.failure}",
                    flush=True,
                )
    print("Histories with each of:", ", ".join(f"{what} {count}" for what, count in sorted(seen.items())))
    for kind, found in sorted(kinds.items()):
        print(f"Failures with {kind}: {len(found)}, first at seed {found[0]}.")
    print(f"{len(seeds):,} histories, {failed:,} failed, in {time.monotonic() - started:.0f} s.")
    if failed:
        print("Replay one with: python -m tests.simulation --replay SEED")
    return not failed


def run_without_guards(seeds, word):
    from tests.simulation import guards

    noticed, chosen = 0, [guard for guard in guards.GUARDS if word in guard.name]
    for guard in chosen:
        with guard.removed():
            endings = (run(seed, guard.suits) for seed in seeds)
            failed = next((ending for ending in endings if ending.failure.startswith("Invariant")), None)
        caught = failed is not None and not run(failed.seed).failure  # With the guard back, it must pass.
        noticed += caught
        verdict = f"seed {failed.seed} fails. {failed.failure}" if caught else "NOT NOTICED."
        print(f"Without {guard.name}: {verdict}", flush=True)
    print(f"{noticed} of {len(chosen)} removed guards were noticed.")
    return 0 < noticed == len(chosen)


def replay(seed):
    ending = simulation.run(seed)
    print(*ending.story, ending.failure or "Every invariant held.", sep="\n")
    return not ending.failure


def main():
    global simulation
    parser = argparse.ArgumentParser(prog="python -m tests.simulation", description=__doc__)
    parser.add_argument("--histories", type=int, default=200, metavar="N")
    parser.add_argument(
        "--seed", type=int, default=0, metavar="S", help="the first history's; then S+1, S+2..."
    )
    parser.add_argument("--processes", type=int, default=1, metavar="N")
    parser.add_argument("--replay", type=int, metavar="SEED", help="tell one history step by step")
    parser.add_argument(
        "--remove-guards",
        nargs="?",
        const="",
        metavar="WORD",
        help="in turn; all, or those with WORD in their name",
    )
    parser.add_argument("--against", type=Path, metavar="FOLDER", help="run another checkout's product")
    parser.add_argument(
        "--invariants", type=int, nargs="+", default=range(1, 9), metavar="N", help="judge only these"
    )
    options = parser.parse_args()
    if options.against:
        if not (options.against / "reconcile").is_dir():
            parser.error(f"{options.against} is not a checkout of Reconcile.")
        sys.path.insert(0, str(options.against.resolve()))  # `tests` is imported already, so stays ours.
    if options.histories < 1 or options.processes < 1:
        parser.error("--histories and --processes must be at least 1.")
    os.environ["DJANGO_SETTINGS_MODULE"] = "tests.simulation.settings"
    django.setup()
    from tests.simulation.running import Simulation

    simulation = Simulation(options.invariants)
    seeds = range(options.seed, options.seed + options.histories)
    if options.replay is not None:
        return replay(options.replay)
    if options.remove_guards is not None:
        return run_without_guards(seeds, options.remove_guards)
    return run_many(seeds, options.processes)


if __name__ == "__main__":
    sys.exit(not main())
