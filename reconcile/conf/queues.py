"""The keys of `RECONCILE` that say which queues are watched, and how each task is treated."""

import difflib
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from fnmatch import fnmatchcase
from typing import Any

QUEUES = ("django_q", "celery", "rq", "tasks")


@dataclass(frozen=True)
class WatchedTask:
    """What the patterns of `WATCH_TASKS` say of one task."""

    team: str = ""
    tenant: str = ""  # The argument that names it.
    runbook: str = ""
    ignore: bool = False
    safe_to_repeat: bool = False
    masked: tuple[str, ...] = ()
    harmless_hosts: tuple[str, ...] = ()


_DEFAULTS = {option.name: option.default for option in fields(WatchedTask)}


@dataclass(frozen=True)
class Watching:
    watch: Any = ()
    watch_tasks: Any = field(default_factory=dict)
    watch_lost_after: float = 40.0
    watch_max_bytes: int = 262_144

    def __post_init__(self) -> None:
        if not _is_names(self.watch) or set(self.watch) - set(QUEUES):
            raise ValueError(f"WATCH must be a list of any of {', '.join(QUEUES)}, not {self.watch!r}.")
        if not isinstance(self.watch_tasks, Mapping):
            raise ValueError("WATCH_TASKS must be a dict, from a pattern of task names to its options.")
        for pattern, options in self.watch_tasks.items():
            _check(pattern, options)

    def task(self, name: str) -> WatchedTask:
        """The first pattern that gives an option decides it. Lists are added together."""
        chosen: dict[str, Any] = {}
        for pattern, options in self.watch_tasks.items():
            for option, value in options.items() if fnmatchcase(name, pattern) else ():
                if isinstance(_DEFAULTS[option], tuple):
                    chosen[option] = (*chosen.get(option, ()), *value)
                else:
                    chosen.setdefault(option, value)
        return WatchedTask(**chosen)

    @property
    def teams(self) -> set[str]:
        return {options["team"] for options in self.watch_tasks.values() if "team" in options}


KEYS = tuple(option.name.upper() for option in fields(Watching))


def _is_names(value: Any) -> bool:
    return isinstance(value, list | tuple | set) and all(isinstance(name, str) for name in value)


def _check(pattern: Any, options: Any) -> None:
    where = f"WATCH_TASKS[{pattern!r}]"
    if not isinstance(pattern, str) or not isinstance(options, Mapping):
        raise ValueError(f'{where} must be a pattern with a dict, as in "shop.*": {{"team": "payments"}}.')
    for option, value in options.items():
        if option not in _DEFAULTS:
            near = difflib.get_close_matches(str(option).lower(), _DEFAULTS, n=1)
            hint = f" Did you mean {near[0]!r}?" if near else ""
            raise ValueError(f"{where} has no option {option!r}.{hint}")
        kind = type(_DEFAULTS[option])
        if not (_is_names(value) if kind is tuple else isinstance(value, kind)):
            wanted = "a list of names" if kind is tuple else kind.__name__
            raise ValueError(f"{where}: {option} must be {wanted}, not {value!r}.")
