"""Finding a project's Python files, on disk or in a git commit."""

import os
import re
import subprocess
from collections.abc import Iterable
from contextlib import suppress
from io import BytesIO
from pathlib import Path

from reconcile.errors import ReconcileError

_NOT_THE_PROJECTS = {"node_modules", "site-packages", "__pycache__", "venv"}
_TEST_FOLDER = re.compile(r"test|e2e|(\w+[-_])?tests")


class ReviewError(ReconcileError):
    """The review cannot be made at all."""


def root_of(path: Path) -> Path:
    """The folder to read, so that a review of one file or app still sees the settings and the callers."""
    folder = path if path.is_dir() else path.parent
    for above in (folder, *folder.parents):
        if (above / "manage.py").is_file():
            between = path.relative_to(above)
            is_passed_over = is_test(between / "x") or any(
                map(_is_left_out, (above / each for each in (between, *between.parents[:-1])))
            )
            return folder if is_passed_over and above != folder else above
        if (above / ".git").exists():
            break
    while (folder / "__init__.py").is_file() and (folder.parent / "__init__.py").is_file():
        folder = folder.parent
    return folder


def on_disk(root: Path) -> list[Path]:
    found = []
    for folder, folders, names in os.walk(root):
        folders[:] = [name for name in folders if not _is_left_out(Path(folder, name))]
        found += [Path(folder, name) for name in names if name.endswith(".py")]
    regular = {each for each in found if os.path.isfile(each)}  # Reading a pipe would never end.
    return sorted(each for each in regular if not (each.is_symlink() and each.resolve() in regular))


def _is_left_out(folder: Path) -> bool:
    is_output = folder.name in ("build", "dist") and not os.path.exists(folder / "__init__.py")
    is_environment = os.path.exists(folder / "pyvenv.cfg")
    return folder.name.startswith(".") or folder.name in _NOT_THE_PROJECTS or is_output or is_environment


def in_commit(root: Path, ref: str) -> dict[Path, bytes]:
    """The files where the current branch left `ref`, so that later work on `ref` is not counted."""
    if not ref or ref.startswith("-"):
        raise ReviewError(f"{ref!r} is not a git commit, branch or tag.")
    if ref == "HEAD" and not _git(root, "rev-parse", "--revs-only", "HEAD"):  # Nothing is committed yet.
        return {}
    commit = _git(root, "merge-base", ref, "HEAD").decode().strip()
    blobs = {}
    for entry in filter(None, _git(root, "ls-tree", "-r", "-z", commit).split(b"\0")):
        about, _, name = os.fsdecode(entry).partition("\t")
        mode, _, blob = about.split()
        is_read = name.endswith(".py") and not any(
            _is_left_out(root / each) for each in Path(name).parents[:-1]
        )
        if is_read and mode.startswith("100"):
            blobs[root / name] = blob
    contents = BytesIO(_git(root, "cat-file", "--batch", lines=blobs.values()))
    found = {}
    for path in blobs:
        size = int(contents.readline().split()[2])
        found[path] = contents.read(size + 1)[:size]
    return found


def not_ignored(root: Path, paths: list[Path]) -> list[Path]:
    """What git ignores is in no commit, and would count as new in every change."""
    listed = _git(root, "ls-files", "-z", "--cached", "--others", "--exclude-standard")
    known = {root / os.fsdecode(name) for name in listed.split(b"\0")}
    return [each for each in paths if each in known and not each.is_symlink()]


def _git(root: Path, *arguments: str, lines: Iterable[str] = ()) -> bytes:
    # A hook's GIT_DIR would make git take `root` for the top of the repository.
    environment = {name: value for name, value in os.environ.items() if name != "GIT_DIR"}
    given = "".join(f"{line}\n" for line in lines).encode()
    try:
        done = subprocess.run(
            ["git", "-c", "core.fsmonitor=false", *arguments],
            cwd=root,
            input=given,
            env=environment,
            capture_output=True,
        )
    except FileNotFoundError:
        raise ReviewError("--diff needs git, which is not installed.") from None
    if done.returncode:
        said = done.stderr.decode(errors="replace").strip().partition("\n")[0]
        raise ReviewError(f"git cannot give the earlier files: {said or 'no history is shared with HEAD'}.")
    return done.stdout


def is_test(relative: Path) -> bool:
    name = relative.stem
    named_so = name in ("tests", "conftest") or name.startswith("test_") or name.endswith(("_test", "_tests"))
    return named_so or any(map(_TEST_FOLDER.fullmatch, relative.parts[:-1]))


def shown(path: Path) -> str:
    """Relative to the working directory, where it is inside it."""
    with suppress(ValueError):
        path = path.relative_to(Path.cwd())
    return path.as_posix()
