"""An S3 object's description, key and checksums."""

import base64
import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from reconcile.core.reasons import _


@dataclass(frozen=True)
class Stored:
    """An object as the server describes it. `checksum` is AWS's own SHA-256 of the whole, if it has one."""

    key: str
    size: int
    etag: str
    metadata: dict[str, str]
    checksum: str = ""


def sha256_of(pieces: Iterator[bytes]) -> str:
    running = hashlib.sha256()
    for piece in pieces:
        running.update(piece)
    return running.hexdigest()


def summed(body: bytes, *, with_sha256: bool) -> dict[str, Any]:
    sums = {"ContentMD5": hashlib.md5(body, usedforsecurity=False)}
    if with_sha256:
        sums["ChecksumSHA256"] = hashlib.sha256(body)
    encoded = {name: base64.b64encode(checksum.digest()).decode() for name, checksum in sums.items()}
    return {"Body": body, **encoded}


def key_problem(key: str) -> str:
    if not 0 < len(key.encode()) <= 1024:
        return _("An object's key has 1 to 1,024 bytes.")
    # HTTP clients and many servers fold these away, which would name another object.
    if {"", ".", ".."} & set(key.split("/")):
        return _('An object\'s key may have no empty, "." or ".." segment.')
    return ""
