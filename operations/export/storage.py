"""Where export files are kept. A file appears whole or not at all, and is never written over."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import IO, Any

from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.core.files import File
from django.core.files.storage import FileSystemStorage, Storage, storages

from operations.conf import option
from reconcile import Call, Provider, ReconcileError, Rejected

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


class NotStored(ReconcileError):
    """The file was given up before any of it could count."""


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

    def put(self, name: str, content: IO[bytes], call: Call | None = None) -> None:
        if call:
            call.permit()
        storage = self.storage
        if not storage.exists(name) and (saved := storage.save(name, File(content))) != name:
            storage.delete(saved)  # Another attempt took the name first.

    def size(self, name: str, call: Call | None = None) -> int | None:
        """None only if the file is not there. An error that hides it is raised."""
        storage = self.storage
        if not isinstance(storage, FileSystemStorage) and not storage.exists(name):
            return None
        try:
            return storage.size(name)
        except FileNotFoundError:
            return None

    def read(self, name: str, call: Call | None = None) -> Iterator[bytes]:
        with self.storage.open(name, "rb") as file:
            yield from file.chunks(PIECE)

    def delete(self, names: list[str]) -> None:
        for name in names:
            self.storage.delete(name)


class S3Store:
    """The bucket of `OPERATIONS["S3"]`. With a stage's `call`, requests keep to that call's limits."""

    def __init__(self) -> None:
        from reconcile.providers.s3 import S3

        self.provider = S3("storage", **{"concurrency": PROMISES["concurrency"], **option("S3")})

    def put(self, name: str, content: IO[bytes], call: Call | None = None) -> None:
        assert call is not None, "Only a stage writes to S3."
        kind = "application/json" if name.endswith(".json") else "text/csv; charset=utf-8"
        if isinstance(refusal := self.provider.upload(call, name, content, content_type=kind), Rejected):
            raise NotStored(refusal.reason)

    def size(self, name: str, call: Call | None = None) -> int | None:
        if call:
            return stored.size if (stored := self.provider.head(call, name)) else None
        client = self.provider.client
        try:
            return client.head_object(Bucket=self.provider.bucket, Key=name)["ContentLength"]
        except client.exceptions.ClientError as error:
            if error.response["ResponseMetadata"]["HTTPStatusCode"] != 404:
                raise
            return None

    def read(self, name: str, call: Call | None = None) -> Iterator[bytes]:
        if call is None:
            with closing(self.provider.open(name)) as body:
                yield from iter(lambda: body.read(PIECE), b"")
        elif stored := self.provider.head(call, name):
            yield from self.provider.read(call, stored)
        else:
            raise FileNotFoundError(name)

    def delete(self, names: list[str]) -> None:
        for start in range(0, len(names), 1000):  # The most that one request may name.
            wanted = {"Objects": [{"Key": name} for name in names[start : start + 1000]], "Quiet": True}
            reply = self.provider.client.delete_objects(Bucket=self.provider.bucket, Delete=wanted)
            if refused := reply.get("Errors"):
                raise OSError(f"{refused[0]['Code']} for {refused[0]['Key']}")


def _chosen() -> DjangoStore | S3Store:
    try:
        return S3Store() if option("S3") else DjangoStore()
    except TypeError as error:
        setting = "S3" if option("S3") else "STORAGE"
        raise ImproperlyConfigured(f'OPERATIONS["{setting}"]: {error}') from None


store = _chosen()
