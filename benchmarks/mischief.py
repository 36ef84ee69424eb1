"""Stages that behave badly, for Reconcile's soak. An operation's number says whether it is one, and which."""

import os
import signal
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path

import httpx

from benchmarks import workload
from benchmarks.workload import PROVIDER_KINDS, kind_of, setup
from reconcile import Call, Done, Retry

Send = Callable[[Call], Done | Retry]

STAGE = "charge"
FIRST_OF_TWO = "hold"  # The first of two requests is work of its own in the ledger.
SECOND_OF_TWO = "second-of-two"  # In its body, so that the provider can be told to refuse it.


def _message(call: Call) -> dict[str, str]:
    return workload.message(call.reference, call.key, call.stage)


def sends_late(call: Call, send: Send) -> Done | Retry:
    """Like an SDK that stalls past its lease and then makes its request, with a client of its own."""
    time.sleep(setup().lease + 2)
    headers = {"Idempotency-Key": call.reference} if workload.dedupes(kind_of(call.key)) else {}
    url = f"{setup().sandbox_url}/{kind_of(call.key)}/{call.stage}"
    reply = httpx.post(url, json=_message(call), headers=headers, trust_env=False).raise_for_status()
    return Done(provider_ref=reply.json()["id"])


def hangs(call: Call, send: Send) -> Done | Retry:
    while True:
        time.sleep(60)


def crashes(call: Call, send: Send) -> Done | Retry:
    """After its request at the first attempt, and before it at the second."""
    try:
        return send(call) if call.attempt == 1 else Retry()
    finally:
        os.kill(os.getpid(), signal.SIGKILL)


def makes_two_requests(call: Call, send: Send) -> Done | Retry:
    """When the second fails it asks for a retry, which would repeat the first."""
    first = f"{call.reference}-{FIRST_OF_TWO}"
    body = workload.message(first, call.key, FIRST_OF_TWO)
    call.http.post(f"/{FIRST_OF_TWO}", json=body, headers={"Idempotency-Key": first})
    try:
        reply = call.http.post(f"/{call.stage}", json=_message(call) | {"note": SECOND_OF_TWO})
    except httpx.HTTPError:
        return Retry(reason="The second request failed.")
    return Done(provider_ref=reply.json()["id"])


WAYS = (makes_two_requests, sends_late, crashes, hangs)


def instead_of(send: Send, call: Call) -> Done | Retry:
    """Each way is taken once in `mischief_every` operations, for every kind of provider in turn."""
    every = setup().options["mischief_every"]
    place = int(call.key.rpartition("-")[2]) // len(PROVIDER_KINDS) % every
    way = WAYS[place] if place < len(WAYS) and call.stage == STAGE else None
    # The first worker's processes are to last, so that their memory can be followed.
    spared = way in (crashes, hangs) and setup().slot == 0
    over = way is not makes_two_requests and call.attempt > (2 if way is crashes else 1)
    if way is None or spared or over:
        return send(call)
    with _tally(setup().files).open("a") as tally:
        print(way.__name__, file=tally)
    return way(call, send)


def _tally(files: str) -> Path:
    return Path(files).with_suffix(".mischief")


def counts(files: str) -> dict[str, int]:
    """How often each way was taken."""
    return dict(Counter(_tally(files).read_text().split())) if _tally(files).exists() else {}
