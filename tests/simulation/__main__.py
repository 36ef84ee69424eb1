"""Drive the real engine through seeded histories of faults, and judge each on the providers' ledgers."""

import argparse
import multiprocessing
import os
import sys
import time
from collections import Counter, defaultdict
from contextlib import nullcontext

import django

simulation = None  # Made once, before forking.


def run(seed):
    ending = simulation.run(seed)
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


def failure_without(guard, seed):
    """The invariant that the history breaks without the guard, if it breaks none with it."""
    with guard.removed():
        failure = run(seed).failure
    return failure if failure.startswith("Invariant") and not run(seed).failure else ""


def remove_guards(chosen, known):
    noticed = 0
    for guard in chosen:
        seed = known.get(guard.name)
        failure = "" if seed is None else failure_without(guard, seed)
        noticed += bool(failure)
        print(
            f"Without {guard.name}:",
            f"seed {seed} fails. {failure}" if failure else "NOT NOTICED.",
            flush=True,
        )
    print(f"{noticed} of {len(chosen)} removed guards were noticed.")
    if noticed < len(chosen):
        print("If the histories have changed, find new seeds with: python -m tests.simulation --find-seeds")
    return 0 < noticed == len(chosen)


def find_seeds(chosen, known, seeds):
    """Seeds that still work are kept. A history is run again only without the guards that it may have met."""
    from tests.simulation import guards

    wanted = [
        guard for guard in chosen if guard.name not in known or not failure_without(guard, known[guard.name])
    ]
    for seed in seeds:
        if not wanted:
            break
        if seed % 250 == 0:
            print(f"At seed {seed}, still wanted: {[guard.name for guard in wanted]}", flush=True)
        with guards.deciding(wanted) as deciding:
            ending = run(seed)
        if ending.failure:
            print(f"Seed {seed} fails with every guard in place: {ending.failure}", flush=True)
            continue
        for guard in list(wanted):
            met = guard in deciding if guard.is_watched else guard.suits is None or guard.suits(ending)
            if met and (failure := failure_without(guard, seed)):
                print(f"Without {guard.name}: seed {seed} fails. {failure}", flush=True)
                wanted.remove(guard)
                guards.keep_seeds({**guards.known_seeds(), guard.name: seed})
    for guard in wanted:
        print(f"Without {guard.name}: NOT NOTICED in {len(seeds):,} histories.")
    return not wanted


def replay(seed):
    ending = simulation.run(seed)
    print(*ending.story, ending.failure or "Every invariant held.", sep="\n")
    return not ending.failure


def main():
    global simulation
    parser = argparse.ArgumentParser(prog="python -m tests.simulation", description=__doc__)
    parser.add_argument("--histories", type=int, metavar="N", help="200, or 20,000 to find seeds")
    parser.add_argument(
        "--seed", type=int, default=0, metavar="S", help="the first history's; then S+1, S+2..."
    )
    parser.add_argument("--flows", action="store_true", help="the histories of tests/simulation/flows.py")
    parser.add_argument("--bugs", action="store_true", help="the histories of tests/simulation/bugs.py")
    parser.add_argument("--accounts", action="store_true", help="those of tests/simulation/accounts.py")
    parser.add_argument(
        "--async-stages", action="store_true", help="those of tests/simulation/async_stages.py"
    )
    parser.add_argument("--only", type=int, nargs="+", metavar="SEED", help="run just these histories")
    parser.add_argument("--processes", type=int, default=1, metavar="N")
    parser.add_argument("--replay", type=int, metavar="SEED", help="tell one history step by step")
    some_guards = {"nargs": "?", "const": "", "metavar": "WORD"}
    parser.add_argument(
        "--remove-guards", **some_guards, help="in turn; all, or those with WORD in their name"
    )
    parser.add_argument("--find-seeds", **some_guards, help="for guards whose seed no longer shows them")
    parser.add_argument(
        "--invariants", type=int, nargs="+", default=range(1, 16), metavar="N", help="judge only these"
    )
    options = parser.parse_args()
    if options.histories is None:
        options.histories = 200 if options.find_seeds is None else 20_000
    if options.histories < 1 or options.processes < 1:
        parser.error("--histories and --processes must be at least 1.")
    os.environ["DJANGO_SETTINGS_MODULE"] = "tests.simulation.settings"
    django.setup()
    from tests.simulation.accounts import FIRST_ACCOUNT
    from tests.simulation.async_stages import FIRST_ASYNC
    from tests.simulation.bugs import FIRST_BUG
    from tests.simulation.flows import FIRST_FLOW
    from tests.simulation.running import Simulation

    simulation = Simulation(options.invariants)
    first = options.seed + (FIRST_BUG if options.bugs else FIRST_FLOW * options.flows)
    first = options.seed + FIRST_ACCOUNT if options.accounts else first
    first = options.seed + FIRST_ASYNC if options.async_stages else first
    seeds = options.only or range(first, first + options.histories)
    if options.replay is not None:
        return replay(options.replay)
    word = options.remove_guards if options.find_seeds is None else options.find_seeds
    if word is None:
        return run_many(seeds, options.processes)
    from tests.simulation import guards

    chosen, known = [guard for guard in guards.GUARDS if word in guard.name], guards.known_seeds()
    return remove_guards(chosen, known) if options.find_seeds is None else find_seeds(chosen, known, seeds)


if __name__ == "__main__":
    sys.exit(not main())
