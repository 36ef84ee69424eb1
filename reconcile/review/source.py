"""From the functions of a declared stage to their source, and to what the analyser finds there."""

import inspect
import sys
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from reconcile.core.definitions import StageDefinition
from reconcile.review.code import entries, rules
from reconcile.review.code.analysis import Analysis
from reconcile.review.code.entries import Entry
from reconcile.review.code.faults import Fault
from reconcile.review.code.project import KNOWN_LIBRARIES, Project
from reconcile.review.code.scopes import Scope
from reconcile.review.code.silencing import Silences
from reconcile.review.code.values import Frame


def unwrapped(function: Any) -> Any:
    while isinstance(function, partial):
        function = function.func
    return inspect.unwrap(getattr(function, "__func__", function))


def place(function: Any, line: int = 0) -> str:
    """ "file:line", relative to the working directory where it is inside it."""
    code = getattr(unwrapped(function), "__code__", None)
    if code is None:
        return getattr(function, "__qualname__", type(function).__qualname__)
    path = Path(code.co_filename)
    with suppress(ValueError):
        path = path.relative_to(Path.cwd())
    return f"{path}:{line or code.co_firstlineno}"


class RunningProject(Project):
    """The source of this process. A file is read only when a stage leads to it."""

    def __init__(self) -> None:
        super().__init__()
        self._with_stages: set[str] = set()  # These packages are the project's even if they are installed.
        self._sought: dict[str, Scope | None] = {}

    def faults(self, stage: StageDefinition) -> list[Fault]:
        kind = entries.STAGE if stage.provider else entries.LOCAL_STAGE
        roles = [
            (stage.send, kind, entries.BY_ENGINE * stage.atomic),
            (stage.lookup_function, entries.LOOKUP, ""),
            (stage.on_change_function, entries.ON_CHANGE, entries.BY_ENGINE),
        ]
        found = [Entry(frame, *role) for function, *role in roles if (frame := self._frame_of(function))]
        analysis = Analysis(self)
        analysis.explore(found)
        faults, silences = list(rules.faults(analysis)), Silences(self)
        return [fault for fault in faults if not silences.cover(fault)]

    def _frame_of(self, function: Any) -> Frame | None:
        function = function and unwrapped(function)
        if not inspect.isfunction(function):
            return None
        name, code = function.__module__ or "", function.__code__
        if (package := name.partition(".")[0]) == "reconcile":
            return None
        self._with_stages.add(package)
        module = self._read(Path(code.co_filename).absolute(), name)
        for scope in module.with_descendants() if module else ():
            first_line = min([scope.line, *(each.lineno for each in scope.decorators)])
            if (scope.short_name, first_line) == (code.co_name, code.co_firstlineno):
                return Frame.of(scope)
        return None

    def _read(self, path: Path, name: str) -> Scope | None:
        return self.modules.get(path) or self.add(path, name)

    def module(self, name: str) -> Scope | None:
        if name not in self._sought:
            files = (
                file
                for each in self._places(name)
                for file in (each / "__init__.py", each.with_suffix(".py"))
            )
            self._sought[name] = next((self._read(file, name) for file in files if file.is_file()), None)
        return self._sought[name]

    def has_package(self, name: str) -> bool:
        return any(each.is_dir() for each in self._places(name))

    def _places(self, name: str) -> list[Path]:
        """Where a module of the project's would be, less the suffix. Nothing is imported to find out."""
        package, *rest = name.split(".")
        if package in KNOWN_LIBRARIES or package not in sys.modules:
            return []
        about = vars(sys.modules[package])
        tops = [
            Path(each).with_suffix("") for each in about.get("__path__") or [about.get("__file__")] if each
        ]
        is_ours = package in self._with_stages
        return [top.joinpath(*rest) for top in tops if is_ours or "-packages" not in str(top)]
