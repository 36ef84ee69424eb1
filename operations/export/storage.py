"""Where export files are kept. A file appears whole or not at all, and is never written over."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

from django.conf import settings
from django.core.files import File
from django.core.files.storage import FileSystemStorage, Storage, storages

from operations.conf import option
from reconcile import Provider

PIECE = 256 * 1024
ALIAS = "exports"

# The name is the key, and a second write under it is refused for as long as the file is there.
PROMISES: dict[str, Any] = {
    "dedupes_for": 10 * 365 * 86_400,
    "lookup_lag": 0,
    "deadline": 300,
    "attempts": 10,
    "backoff": 2,
    "concurrency": 4,
}


class WriteOnceStorage(FileSystemStorage):
    """Django's own writes straight to the final name, where a crash or a full disk would leave a part."""

    def get_available_name(self, name: str, max_length: int | None = None) -> str:
        return name

    def _save(self, name: str, content: File) -> str:
        path = Path(self.path(name))
        path.parent.mkdir(parents=True, exist_ok=True)
        prefix = f".{path.name}.part-"
        with tempfile.NamedTemporaryFile(dir=path.parent, prefix=prefix) as part:
            for piece in content.chunks(PIECE):
                part.write(piece)
            part.flush()
            os.fchmod(part.fileno(), self.file_permissions_mode or 0o600)
            os.fsync(part.fileno())
            with suppress(FileExistsError):
                os.link(part.name, path)
        for left_by_a_crash in path.parent.glob(f"{prefix}*"):
            left_by_a_crash.unlink(missing_ok=True)
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)
        return name


class DjangoStore:
    """`STORAGES["exports"]`, or else the default storage."""

    def __init__(self) -> None:
        self.provider = Provider("storage", **{**PROMISES, **option("STORAGE")})

    @property
    def storage(self) -> Storage:
        chosen = storages[ALIAS if ALIAS in settings.STORAGES else "default"]
        return WriteOnceStorage(chosen.location) if type(chosen) is FileSystemStorage else chosen

    def put(self, name: str, content: IO[bytes]) -> None:
        storage = self.storage
        if not storage.exists(name) and (saved := storage.save(name, File(content))) != name:
            storage.delete(saved)  # Another attempt took the name first.

    def size(self, name: str) -> int | None:
        """None only if the file is not there. An error that hides it is raised."""
        storage = self.storage
        if not isinstance(storage, FileSystemStorage) and not storage.exists(name):
            return None
        try:
            return storage.size(name)
        except FileNotFoundError:
            return None

    def read(self, name: str) -> Iterator[bytes]:
        with self.storage.open(name, "rb") as file:
            yield from file.chunks(PIECE)


store = DjangoStore()
