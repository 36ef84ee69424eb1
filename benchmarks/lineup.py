"""Who competes, and the configurations that each is tried in. The best one counts.

`workers` is how many times the worker command is started. The other options are the contender's own.
"""

import argparse
from dataclasses import dataclass
from importlib import metadata
from typing import Any

Options = dict[str, Any]


@dataclass(frozen=True)
class Contender:
    name: str
    title: str
    module: str  # in benchmarks.contenders
    package: str
    instant: list[Options]  # for a provider that answers at once
    slow: list[Options]
    idle: Options | None  # None: only its speed is measured
    soak: Options | None

    @property
    def version(self) -> str:
        try:
            return metadata.version(self.package)
        except metadata.PackageNotFoundError:
            return "this checkout"


def tried(option: str, *pairs: tuple[int, int], **others: Any) -> list[Options]:
    return [{"workers": workers, option: value, **others} for workers, value in pairs]


def pgqueuer(client: str) -> Contender:
    return Contender(
        f"pgqueuer-{client}",
        f"PgQueuer, {client}",
        "with_pgqueuer",
        "pgqueuer",
        instant=[
            *tried("tasks", (1, 200), (2, 200), batch=50, client=client),
            *tried("tasks", (1, 500), (2, 500), batch=100, client=client),
            *tried("tasks", (2, 64), batch=16, client=client),
        ],
        slow=tried("tasks", (1, 500), (2, 200), (2, 500), (1, 0), (2, 0), batch=50, client=client),
        idle={"workers": 1, "batch": 10, "client": client},
        soak=None,
    )


LINEUP = [
    Contender(
        "floor",
        "Floor",
        "floor",
        "asyncpg",
        instant=tried("tasks", (1, 100), (2, 50), (1, 300), client="aiohttp"),
        slow=tried("tasks", (1, 500), (1, 1000), (2, 500), client="aiohttp"),
        idle=None,
        soak=None,
    ),
    Contender(
        "django-q2",
        "django-q2",
        "with_django_q2",
        "django-q2",
        instant=tried("processes", (1, 2), (1, 4)),
        slow=tried("processes", (1, 64), (1, 80)),
        idle={"workers": 1, "processes": 2},
        soak={"processes": 6, "poll": 0.2},
    ),
    Contender(
        "dbos",
        "DBOS",
        "with_dbos",
        "dbos",
        instant=tried("threads", (2, 8), (2, 16), poll=0.02) + tried("threads", (2, 32), poll=0.05),
        slow=tried("threads", (2, 50), (2, 125), poll=0.05),
        idle={"workers": 1, "threads": 8},
        soak={"threads": 32, "poll": 0.1},
    ),
    Contender(
        "procrastinate",
        "Procrastinate",
        "with_procrastinate",
        "procrastinate",
        instant=tried("threads", (2, 8), (2, 32)) + tried("tasks", (2, 32)),
        slow=tried("tasks", (2, 64)) + tried("threads", (2, 64)),
        idle={"workers": 1, "tasks": 8},
        soak={"threads": 32},
    ),
    pgqueuer("httpx"),
    pgqueuer("aiohttp"),
    Contender(
        "reconcile",
        "Reconcile, httpx",
        "with_reconcile",
        "reconcile-console",
        instant=[
            *tried("threads", (1, 32), (1, 64), processes=2),
            *tried("tasks", (1, 100), threads=100, processes=2),
        ],
        slow=[
            *tried("threads", (1, 100), (1, 200), processes=2),
            *tried("tasks", (1, 250), threads=100, processes=2),
        ],
        idle={"workers": 1},
        soak={"threads": 32},
    ),
    Contender(
        "reconcile-aiohttp",
        "Reconcile, aiohttp",
        "with_reconcile",
        "reconcile-console",
        instant=tried("tasks", (1, 100), (1, 250), threads=100, processes=2, client="aiohttp"),
        slow=tried("tasks", (1, 250), (1, 500), threads=100, processes=2, client="aiohttp"),
        idle={"workers": 1, "tasks": 100, "client": "aiohttp"},
        soak=None,
    ),
]


def add_choice(parser: argparse.ArgumentParser, among: list[Contender]) -> None:
    """Adds --only, which leaves a list of contenders in `only`."""
    names = {contender.name: contender for contender in among}

    def named(name: str) -> Contender:
        if name not in names:
            raise argparse.ArgumentTypeError(f"choose from {', '.join(names)}, not {name!r}")
        return names[name]

    parser.add_argument("--only", nargs="+", type=named, default=among, metavar="NAME", help=", ".join(names))
