"""Importing the modules that hold protected functions, so that the console and the sweep know them too."""

from collections.abc import Iterator
from importlib import import_module
from pathlib import Path

from django.apps import apps

PLACES = ("*.py", "tasks/**/*.py", "jobs/**/*.py")


def import_protected() -> None:
    """Only those that name the decorator, since importing the others might have effects."""
    for name, path in _modules():
        if b"at_most_once(" in path.read_bytes():
            import_module(name)


def _modules() -> Iterator[tuple[str, Path]]:
    for app in apps.get_app_configs():
        if app.name.partition(".")[0] in ("django", "reconcile"):
            continue
        for path in sorted(path for place in PLACES for path in Path(app.path).glob(place)):
            parts = path.relative_to(app.path).with_suffix("").parts
            is_a_test = any(part in ("tests", "conftest") or part.startswith("test_") for part in parts)
            if all(map(str.isidentifier, parts)) and path.is_file() and not is_a_test:
                yield ".".join([app.name, *parts]).removesuffix(".__init__"), path
