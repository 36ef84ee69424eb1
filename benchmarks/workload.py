"""The work that every contender does, and the settings that the harness hands to its processes."""

import json
import os
import ssl
import time
import uuid
from collections.abc import Awaitable, Callable
from dataclasses import asdict, dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

import httpcore  # noqa: F401  httpx would import it on first use, again in each forked worker
import httpx

VARIABLE = "BENCHMARK_SETUP"
PROVIDER_KINDS = ("dedupe", "lookup", "both", "neither")
FILE_STAGE = "receipt"
CALLS = ("reserve", "charge", "notify")
CALLS_AND_FILE = ("charge", FILE_STAGE, "notify")
KEY_WINDOW = 24 * 3600
LOOKUP_LAG = 0.5
RETRY_WAIT = 1  # longer than the lag, so that a peer's look before a retry can see the first try
ATTEMPTS = 50


def dedupes(kind: str) -> bool:
    return kind in ("dedupe", "both")


def looks_up(kind: str) -> bool:
    return kind in ("lookup", "both")


def kind_of(key: str) -> str:
    """An operation's key starts with the kind of provider that it calls."""
    return key.partition("-")[0]


@dataclass(frozen=True)
class Setup:
    database_url: str
    sandbox_url: str
    stages: tuple[str, ...] = CALLS
    kinds: tuple[str, ...] = ("neither",)
    timeout: float = 20  # for one call
    lease: float = 60  # how long a worker may be silent before its work is taken over
    files: str = ""
    options: dict[str, Any] = field(default_factory=dict)
    slot: int = 0  # which of the worker processes this is; it keeps its number when restarted

    def environment(self) -> dict[str, str]:
        return os.environ | {VARIABLE: json.dumps(asdict(self))}

    def after(self, stage: str) -> str | None:
        return dict(zip(self.stages, self.stages[1:], strict=False)).get(stage)


@cache
def setup() -> Setup:
    return Setup(**json.loads(os.environ[VARIABLE]))


def message(reference: str, key: str, stage: str) -> dict[str, str]:
    """Names the work as well as the reference, so that a repeat under a new reference is still caught."""
    return {"ref": reference, "operation": key, "stage": stage}


def receipt(key: str) -> bytes:
    return f"Receipt for {key}\n".encode() * 20


def store_receipt(key: str) -> None:
    """All or nothing, and harmless to repeat."""
    files = Path(setup().files)
    draft = files / "drafts" / uuid.uuid4().hex
    try:
        if (files / "full").exists():
            draft.symlink_to("/dev/full")  # stands in for a full disk where none can be mounted
        draft.write_bytes(receipt(key))
        os.utime(draft, (time.time(),) * 2)  # the kernel's own stamp can be some milliseconds behind
        draft.rename(files / "receipts" / key)
    except OSError:
        with files.with_suffix(".refused").open("a") as tally:
            tally.write(".")
        raise
    finally:
        draft.unlink(missing_ok=True)


# httpx's pool does work for each of its connections on every request. A client for each call in flight,
# reused afterwards, is the cheapest way to use it, so every peer gets that.
_idle: list[httpx.Client] = []
_idle_async: list[httpx.AsyncClient] = []


def _client_options() -> dict[str, Any]:
    # An empty context skips loading certificates, which plain HTTP does not need.
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    return {"verify": tls, "trust_env": False, "timeout": setup().timeout}


def _requests(key: str, stage: str) -> tuple[dict[str, Any] | None, dict[str, Any]]:
    """The lookup, if one helps, and the send: as idempotent as the provider lets a task be."""
    kind, reference = kind_of(key), f"{key}-{stage}"
    url = f"{setup().sandbox_url}/{kind}/{stage}"
    send: dict[str, Any] = {"url": url, "json": message(reference, key, stage)}
    if dedupes(kind):
        return None, send | {"headers": {"Idempotency-Key": reference}}
    return {"url": url, "params": {"ref": reference}} if looks_up(kind) else None, send


def perform(key: str, stage: str) -> None:
    """One stage as a peer runs it. It raises when the peer should retry."""
    if stage == FILE_STAGE:
        return store_receipt(key)
    lookup, send = _requests(key, stage)
    try:
        client = _idle.pop()
    except IndexError:
        client = httpx.Client(**_client_options())
    try:
        if not (lookup and client.get(**lookup).raise_for_status().json()[stage]):
            client.post(**send).raise_for_status().json()
    finally:
        _idle.append(client)


async def perform_async(key: str, stage: str) -> None:
    if stage == FILE_STAGE:
        return store_receipt(key)
    lookup, send = _requests(key, stage)
    client = _idle_async.pop() if _idle_async else httpx.AsyncClient(**_client_options())
    try:
        if not (lookup and (await client.get(**lookup)).raise_for_status().json()[stage]):
            (await client.post(**send)).raise_for_status().json()
    finally:
        _idle_async.append(client)


def async_performer() -> Callable[[str, str], Awaitable[None]]:
    """With the client that the options name. Only the soak has lookups and files, and it runs on httpx."""
    if setup().options.get("client") != "aiohttp":
        return perform_async
    import aiohttp  # Here, so that it adds nothing to the memory of those that do not use it.

    @cache
    def session() -> aiohttp.ClientSession:
        timeout = aiohttp.ClientTimeout(total=setup().timeout)
        return aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0), timeout=timeout)

    async def perform_with_aiohttp(key: str, stage: str) -> None:
        async with session().post(**_requests(key, stage)[1], raise_for_status=True) as reply:
            await reply.json()

    return perform_with_aiohttp
