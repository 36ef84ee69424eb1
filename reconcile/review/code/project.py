"""The modules under review, by the names under which they can be imported."""

import sys
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from reconcile.review.code import files, scopes
from reconcile.review.code.scopes import Scope

MAX_BYTES = 5_000_000
_PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"

# A file named like one of these, such as a project's celery.py, does not stand for the library.
KNOWN_LIBRARIES = sys.stdlib_module_names | {
    *("django", "rest_framework", "asgiref", "reconcile", "tenacity", "backoff", "stamina"),
    *("celery", "django_q", "rq", "django_rq", "django_tasks", "dramatiq", "huey"),
    *("requests", "urllib3", "httpx", "aiohttp", "boto3", "botocore", "stripe", "twilio"),
}


@dataclass
class Skipped:
    path: str
    line: int
    reason: str


class Project:
    def __init__(self, read: Callable[[Path], bytes] = Path.read_bytes) -> None:
        self.read = read
        self.modules: dict[Path, Scope] = {}
        self.sources: dict[Path, bytes] = {}
        self.skipped: list[Skipped] = []
        self._named: dict[str, Scope] = {}
        self._packages: set[str] = set()

    def add_all(self, root: Path, paths: list[Path]) -> None:
        packages = {path.parent for path in paths if path.name == "__init__.py"}
        packages -= {path.parent for path in paths if path.name == "manage.py"}
        for path in sorted(paths, key=lambda path: (len(path.parts), path)):
            if not (module := self.add(path, _usual_name(path, root, packages))):
                continue
            for name in (module.name, *_other_names(path, root, packages)):
                self._named.setdefault(name, module)
                while name := name.rpartition(".")[0]:
                    self._packages.add(name)

    def add(self, path: Path, name: str) -> Scope | None:
        try:
            source = self.read(path)
            if len(source) > MAX_BYTES:
                raise ValueError(f"it is over {MAX_BYTES:,} bytes")
            with warnings.catch_warnings(action="ignore"):  # Such as for a bad escape in a string.
                self.modules[path] = scopes.parse(path, name, source)
        except SyntaxError as error:
            self.skipped.append(
                Skipped(
                    files.shown(path),
                    error.lineno or 1,
                    f"The file does not parse as Python {_PYTHON}: {error.msg.rstrip('.?')}.",
                )
            )
        except (RecursionError, MemoryError):
            self.skipped.append(Skipped(files.shown(path), 1, "The file is nested too deeply."))
        except (OSError, ValueError) as error:
            why = getattr(error, "strerror", "") or error
            self.skipped.append(Skipped(files.shown(path), 1, f"The file cannot be read: {why}."))
        else:
            self.sources[path] = source
        return self.modules.get(path)

    def module(self, name: str) -> Scope | None:
        return None if name.partition(".")[0] in KNOWN_LIBRARIES else self._named.get(name)

    def has_package(self, name: str) -> bool:
        return name in self._packages and name.partition(".")[0] not in KNOWN_LIBRARIES

    def scopes(self) -> list[Scope]:
        return [scope for module in self.modules.values() for scope in module.with_descendants()]


def _dotted(path: Path, top: Path) -> str:
    return ".".join(path.relative_to(top).with_suffix("").parts).removesuffix(".__init__")


def _usual_name(path: Path, root: Path, packages: set[Path]) -> str:
    """From the outermost package that holds it, or else from the root."""
    holding = [folder for folder in path.parents if folder in packages]
    return _dotted(path, holding[-1].parent if holding else root)


def _other_names(path: Path, root: Path, packages: set[Path]) -> Iterator[str]:
    """Any folder that is not a package may be on the import path."""
    for folder in path.parents:
        if folder not in packages or folder == root:
            yield _dotted(path, folder)
        if folder == root.parent:
            return
