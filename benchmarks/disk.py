"""Storage for the soak's file stage, which can be filled on cue."""

import errno
import os
import subprocess
from contextlib import suppress
from pathlib import Path
from typing import Self

from benchmarks.verdict import Work
from benchmarks.workload import FILE_STAGE, receipt


class Disk:
    """A small tmpfs where mounting is allowed. Elsewhere, writes go to /dev/full while it is "full"."""

    def __init__(self, path: Path, files: int, mount: bool = True) -> None:
        self.path = path
        path.mkdir()
        self.mounted = False
        if mount:
            size = (files + 1000) * os.sysconf("SC_PAGE_SIZE")
            with suppress(OSError):
                command = ["mount", "-t", "tmpfs", "-o", f"size={size}", "tmpfs", str(path)]
                self.mounted = subprocess.run(command, capture_output=True).returncode == 0
        for name in ("drafts", "receipts"):
            (path / name).mkdir()

    @property
    def description(self) -> str:
        return "a tmpfs, filled" if self.mounted else "writes sent to /dev/full, as nothing was mounted"

    @property
    def refused_writes(self) -> int:
        tally = self.path.with_suffix(".refused")
        return tally.stat().st_size if tally.exists() else 0

    def fill(self) -> None:
        if not self.mounted:
            return (self.path / "full").touch()
        with (self.path / "ballast").open("ab", buffering=0) as ballast:
            try:
                while True:
                    ballast.write(bytes(1 << 20))
            except OSError as error:
                if error.errno != errno.ENOSPC:
                    raise

    def free(self) -> None:
        for name in ("full", "ballast"):
            (self.path / name).unlink(missing_ok=True)

    def effects(self) -> dict[Work, list[float]]:
        """Only a file with the right content counts."""
        return {
            (file.name, FILE_STAGE): [file.stat().st_mtime]
            for file in (self.path / "receipts").iterdir()
            if file.read_bytes() == receipt(file.name)
        }

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        if self.mounted:
            subprocess.run(["umount", "--lazy", self.path], check=True)
