"""The review of a folder or a file, or of what a change does to it."""

import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from reconcile.review.code import changes, files, findings, jobs, rules, unresolved
from reconcile.review.code.analysis import Analysis
from reconcile.review.code.faults import Fault
from reconcile.review.code.files import ReviewError
from reconcile.review.code.findings import Finding
from reconcile.review.code.project import Project, Skipped
from reconcile.review.code.silencing import Silences
from reconcile.review.code.values import Frame


@dataclass
class Report:
    files: int
    findings: list[Finding]
    jobs: list[dict[str, Any]]
    unfollowed: list[dict[str, Any]]
    skipped: list[Skipped] = field(default_factory=list)  # Files and comments that could not be used.
    silenced: int = 0

    def as_json(self) -> dict[str, Any]:
        skipped = [{**asdict(each), "call": None} for each in self.skipped]
        return {
            "findings": [*map(asdict, self.findings)],
            "jobs": self.jobs,
            "unresolved": skipped + self.unfollowed,
        }


def as_json(path: str | Path, diff: str | None = None) -> dict[str, Any]:
    """What `reconcile review PATH --diff REF --format json` prints. It raises `ReviewError` for bad input."""
    return review(path, diff).as_json()


@contextmanager
def _without_collections() -> Iterator[None]:
    """The syntax trees all stay alive, so each collection would walk them and free nothing."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@_without_collections()
def review(path: str | Path, diff: str | None = None) -> Report:
    if not os.path.exists(path):
        raise ReviewError(f"{str(path)!r} does not exist.")
    target = Path(path).resolve()
    root = files.root_of(target)
    paths = files.on_disk(root)
    chosen = (each for each in paths if each.is_relative_to(target))
    if all(files.is_test(each.relative_to(root)) and each != target for each in chosen):
        raise ReviewError(f"{str(path)!r} has no Python file, other than tests.")
    earlier = None if diff is None else files.in_commit(root, diff)
    if earlier is not None:
        paths = files.not_ignored(root, paths)
    now = _Version(Project(), root, paths, target)
    read = sum(each.is_relative_to(target) for each in now.analysis.project.modules)
    if not read:
        raise ReviewError(f"No file in {str(path)!r} could be reviewed. {now.why_nothing_was_read()}")
    faults = now.faults
    if earlier is not None:
        faults = changes.introduced(
            _Version(Project(earlier.__getitem__), root, list(earlier), target).faults, faults
        )
    return Report(
        files=read,
        findings=findings.of(now.analysis, faults),
        jobs=[trace for frame, trace in jobs.traces(now.analysis, now.tests) if now.holds(frame)],
        unfollowed=now.unfollowed(),
        skipped=[*now.analysis.project.skipped, *now.silences.faulty],
        silenced=now.silenced,
    )


class _Version:
    """The project as one set of files has it. All of it is read, and what touches `target` is reported."""

    def __init__(self, project: Project, root: Path, paths: list[Path], target: Path) -> None:
        self._target = target
        self.tests = [each for each in paths if files.is_test(each.relative_to(root)) and each != target]
        project.add_all(root, list({*paths} - {*self.tests}))
        self.analysis = Analysis(project, root)
        self.analysis.explore_everything()
        self.silences = Silences(project)
        found = [each for each in rules.faults(self.analysis) if self._touches(each)]
        self.faults = [each for each in found if not self.silences.cover(each)]
        self.silenced = len(found) - len(self.faults)

    def holds(self, frame: Frame) -> bool:
        return frame.scope.path.is_relative_to(self._target)

    def _touches(self, fault: Fault) -> bool:
        return any(self.holds(code.frame) for code in fault.places)

    def why_nothing_was_read(self) -> str:
        skipped = self.analysis.project.skipped
        first = next(
            (each for each in skipped if Path(each.path).absolute().is_relative_to(self._target)), None
        )
        return f"{first.path!r}, line {first.line}: {first.reason}" if first else "Git ignores them all."

    def unfollowed(self) -> list[dict[str, Any]]:
        found = {
            (files.shown(site.frame.scope.path), site.node.lineno, findings.called(site)): reason
            for site, reason in unresolved.calls(self.analysis)
            if self.holds(site.frame)
        }
        return [
            {"path": p, "line": n, "reason": why, "call": call} for (p, n, call), why in sorted(found.items())
        ]
