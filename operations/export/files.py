"""What the right file is, how it is written, and how a stored one is judged."""

import errno
import hashlib
import io
import json
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import IO, Any
from urllib.parse import quote

from django.utils.translation import gettext_noop

from operations.export import orders
from operations.export.storage import NotStored, store
from reconcile import Absent, Call, Done, Mismatch, Outcome, Reason, Retry, money, spreadsheet

HEADER = ("merchant", "order", "placed_at", "status", "customer", "amount", "currency")
MAX_MANIFEST_BYTES = 4096


def name_of(tenant: str, reference: str) -> str:
    return f"exports/{quote(tenant, safe='')}/{quote(reference, safe='')}.csv"


def manifest_name(name: str) -> str:
    return f"{name.removesuffix('.csv')}.manifest.json"


def fingerprint(pieces: Iterable[bytes], copy_to: IO[bytes] | None = None) -> dict[str, Any]:
    digest, size = hashlib.sha256(), 0
    for piece in pieces:
        digest.update(piece)
        size += len(piece)
        if copy_to:
            copy_to.write(piece)
    return {"bytes": size, "sha256": digest.hexdigest()}


@dataclass
class Content:
    """A merchant's orders at one version. The same three values always give the same bytes."""

    merchant: str
    filters: dict[str, str]
    input_version: int

    def manifest(self, copy_to: IO[bytes] | None = None, call: Call | None = None) -> dict[str, Any]:
        """Generates the file. With a `call`, it stops at that call's deadline."""
        count = 0

        def rows() -> Iterator[tuple[Any, ...]]:
            nonlocal count
            found = orders.matching(self.merchant, self.filters, self.input_version)
            for *first, amount, currency in orders.in_pages(found, *HEADER[2:]):
                count += 1
                if call and not count % orders.PAGE and call.time_left <= 0:
                    raise NotStored(gettext_noop("The file was not generated within the deadline."))
                yield self.merchant, *first, money.to_major(amount, currency), currency

        measured = fingerprint(spreadsheet.csv_lines(HEADER, rows()), copy_to)
        return {**vars(self), "rows": count, **measured}

    def store_as(self, name: str, call: Call | None = None) -> dict[str, Any]:
        """The manifest goes first, so that a crash never leaves a file without one."""
        with tempfile.TemporaryFile() as spool:
            manifest = self.manifest(spool, call)
            spool.seek(0)
            store.put(manifest_name(name), io.BytesIO(json.dumps(manifest, sort_keys=True).encode()), call)
            store.put(name, spool, call)
        return manifest


def _asked_for(call: Call) -> tuple[Content, str]:
    content = Content(call.input["merchant"], call.input["filters"], call.input["input_version"])
    return content, name_of(content.merchant, call.reference)


def write(call: Call) -> Outcome:
    content, name = _asked_for(call)
    if store.size(name, call) is not None:
        return judge(call)
    try:
        manifest = content.store_as(name, call)
    except (OSError, NotStored) as error:
        if store.size(name, call) is not None:
            raise
        return Retry(reason=Reason(gettext_noop("No file was stored. %(reason)s"), reason=_cause(error)))
    return _compare(name, manifest, call)


def _cause(error: Exception) -> str:
    if not isinstance(error, OSError):
        return str(error)
    full = error.errno in (errno.ENOSPC, errno.EDQUOT)
    return gettext_noop("The disk is full.") if full else f"{error.strerror or type(error).__name__}."


def judge(call: Call) -> Outcome:
    content, name = _asked_for(call)
    if store.size(name, call) is not None:
        return _compare(name, content.manifest(call=call), call)
    # "Not found" never overrules a file that was seen. This says that it is gone, so it can be stored again.
    if call.results["file"].get("name") == name:
        return Mismatch(gettext_noop("The file was stored, and is no longer there."))
    return Absent()


def _compare(name: str, expected: dict[str, Any], call: Call) -> Outcome:
    """Neither the name nor the manifest is taken on trust: the content must be the expected bytes."""
    content = fingerprint(store.read(name, call))
    claimed = _stored_manifest(name, call)
    if claimed == expected and content.items() <= expected.items():
        kept = {field: expected[field] for field in ("rows", "bytes", "sha256")}
        return Done(details={"name": name, **kept, "expected": expected, "found": {**claimed, **content}})

    found = {**{field: (claimed or {}).get(field) for field in expected}, **content}
    owner = _first_rows_merchant(name, call)
    if owner and owner != expected["merchant"]:
        reason, found["merchant"] = gettext_noop("The file holds another merchant's rows."), owner
    elif claimed is None:
        reason = gettext_noop("The file has no readable manifest.")
    elif claimed != expected:
        reason = gettext_noop("The file's manifest is not this export's.")
    elif content["bytes"] < expected["bytes"]:
        reason, found["rows"] = gettext_noop("The file is cut short."), None
    else:
        reason, found["rows"] = gettext_noop("The file's content differs from its manifest."), None
    return Mismatch(reason, expected=expected, found=found)


def _stored_manifest(name: str, call: Call) -> dict[str, Any] | None:
    size = store.size(manifest_name(name), call)
    if size is None or size > MAX_MANIFEST_BYTES:
        return None
    text = b"".join(store.read(manifest_name(name), call))
    try:
        manifest = json.loads(text)
    except (ValueError, RecursionError):
        return None
    return manifest if isinstance(manifest, dict) else None


def _first_rows_merchant(name: str, call: Call) -> str:
    """Only from a file in our own layout, so that no other cell can end up in the evidence."""
    start = next(store.read(name, call), b"")[:1024]
    header, _, rest = start.decode("utf-8-sig", "replace").partition("\r\n")
    merchant, comma, _ = rest.partition(",")
    return merchant.removeprefix("'")[:50] if header == ",".join(HEADER) and comma else ""
