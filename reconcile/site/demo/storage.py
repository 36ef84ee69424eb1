"""The export's storage, with faults that are planted for one file by name."""

import errno
import os
import signal
from pathlib import Path

from django.core.files import File

from operations.export.storage import WriteOnceStorage
from reconcile.site.conf import settings


def _marker(name: str, fault: str) -> Path:
    return settings.DEMO_DATA / "faults" / f"{Path(name).name}.{fault}"


def plant(name: str, fault: str) -> None:
    """`fault` is "full" or "kill". It strikes once, in whichever process writes the file."""
    marker = _marker(name, fault)
    marker.parent.mkdir(exist_ok=True)
    marker.touch()


def _strikes(name: str, fault: str) -> bool:
    try:
        _marker(name, fault).unlink()
    except FileNotFoundError:
        return False
    return True


class FaultyStorage(WriteOnceStorage):
    def _save(self, name: str, content: File) -> str:
        if _strikes(name, "full"):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        saved = super()._save(name, content)
        if _strikes(name, "kill"):
            os.kill(os.getpid(), signal.SIGKILL)
        return saved
