"""Reconcile, on its public names and `reconcile worker`, with every guarantee on."""

import time
from functools import partial
from pathlib import Path
from typing import Any

import dj_database_url
import django
from django.conf import settings
from django.contrib.auth import get_user_model
from django.core.management import call_command
from django.db import transaction

from benchmarks import mischief, workload
from benchmarks.contenders.tables import rows
from benchmarks.workload import FILE_STAGE, KEY_WINDOW, LOOKUP_LAG, kind_of, setup
from reconcile import Absent, AsyncCall, Call, Done, Operation, Provider, Retry

settings.configure(
    SECRET_KEY="benchmark",
    USE_TZ=True,
    INSTALLED_APPS=[
        "django.contrib.auth",
        "django.contrib.contenttypes",
        "django_tables2",
        "reconcile",
    ],
    DATABASES={"default": dj_database_url.parse(setup().database_url)},
    LOGGING={"version": 1, "disable_existing_loggers": False, "loggers": {"reconcile": {"level": "ERROR"}}},
    RECONCILE={
        "THREADS": setup().options.get("threads", 32),
        "ASYNC_CALLS": setup().options.get("tasks", 5000),
        "ASYNC_HTTP": setup().options.get("client", "httpcore"),
        "LEASE_GRACE": setup().lease - setup().timeout,
    },
)
django.setup()

from reconcile.access import roles  # noqa: E402
from reconcile.cases import teams  # noqa: E402

PATIENCE: dict[str, Any] = {
    "lookup_lag": LOOKUP_LAG,
    "connect_timeout": setup().timeout,
    "read_timeout": setup().timeout,
    "deadline": setup().timeout,
    "attempts": workload.ATTEMPTS,
    "backoff": workload.RETRY_WAIT,
    "max_backoff": workload.RETRY_WAIT,
    "lookup_after": [1, 2, 4],
}
# An unknown stage that has a case is still looked up now and then, but it is a person's by now.
SCHEDULED = (
    "coalesce(due_at, leased_until, review_at) IS NOT NULL AND NOT (state = 'unknown' AND concern <> '')"
)
STAGES = "reconcile_stage s JOIN reconcile_operation o ON o.id = s.operation_id"


def send(call: Call) -> Done:
    reply = call.http.post(f"/{call.stage}", json=workload.message(call.reference, call.key, call.stage))
    return Done(provider_ref=reply.json()["id"])


async def send_async(call: AsyncCall) -> Done:
    reply = await call.http.post(
        f"/{call.stage}", json=workload.message(call.reference, call.key, call.stage)
    )
    return Done(provider_ref=reply.json()["id"])


def find(call: Call) -> list[Done] | Absent:
    found = call.http.get(f"/{call.stage}", params={"ref": call.reference}).json()[call.stage]
    return [Done(provider_ref=effect["id"]) for effect in found] or Absent()


def store(call: Call) -> Done | Retry:
    try:
        workload.store_receipt(call.key)
    except OSError as error:
        return Retry(reason=error.strerror or "")
    return Done()


def find_stored(call: Call) -> Done | Absent:
    return Done() if Path(setup().files, "receipts", call.key).exists() else Absent()


def declare(kind: str, disk: Provider | None) -> Operation:
    window = KEY_WINDOW if workload.dedupes(kind) else None
    provider = Provider(kind, f"{setup().sandbox_url}/{kind}", dedupes_for=window, **PATIENCE)
    operation = Operation(kind, team="payments")
    before: list[Any] = []
    for name in setup().stages:
        if name == FILE_STAGE:
            stage = operation.stage(store, name=name, provider=disk, after=before)
            stage.lookup(find_stored)
        else:
            function: Any = send_async if "tasks" in setup().options else send
            if setup().options.get("mischief_every"):
                function = partial(mischief.instead_of, send)
            stage = operation.stage(function, name=name, provider=provider, after=before)
            if workload.looks_up(kind):
                stage.lookup(find)
        before = [stage]
    return operation


# Storing the same receipt again changes nothing, which is what a deduplicating provider promises.
DISK = Provider("disk", dedupes_for=KEY_WINDOW, **PATIENCE) if FILE_STAGE in setup().stages else None
OPERATIONS = {kind: declare(kind, DISK) for kind in setup().kinds}


def prepare() -> None:
    call_command("migrate", verbosity=0)
    on_call = get_user_model().objects.create(username="on-call")
    roles.give(on_call, "on-call")
    teams.set_up("payments", on_call=on_call, members=[on_call])


def enqueue(keys: list[str]) -> float:
    committed: list[float] = []
    with transaction.atomic():
        # Registered first, so that waking the worker counts as part of the wait.
        transaction.on_commit(lambda: committed.append(time.time()))
        if len(keys) == 1:
            OPERATIONS[kind_of(keys[0])].start(key=keys[0], input={})
        else:
            for kind, operation in OPERATIONS.items():
                items = [{"key": key, "input": {}} for key in keys if kind_of(key) == kind]
                operation.start_many(items, lane="interactive")
    return committed[0]


def work() -> None:
    call_command("reconcile", "worker", "--processes", str(setup().options.get("processes", 1)))


def pending() -> int:
    return rows(f"SELECT count(DISTINCT operation_id) FROM reconcile_stage WHERE {SCHEDULED}")[0][0]


def standing() -> dict[str, Any]:
    cases = "JOIN reconcile_case c ON c.stage_id = s.id WHERE c.closed_at IS NULL AND c.owner_id IS NOT NULL"
    # When the marker's transaction committed, where the server tracks that.
    tracked = rows("SHOW track_commit_timestamp") == [("on",)]
    marked = "pg_xact_commit_timestamp(a.xmin)" if tracked else "a.started_at"
    return {
        "scheduled": [key for (key,) in rows(f"SELECT key FROM {STAGES} WHERE {SCHEDULED}")],
        "owned": [key for (key,) in rows(f"SELECT o.key FROM {STAGES} {cases}")],
        "done": rows(f"SELECT key, s.name FROM {STAGES} WHERE state = 'done'"),
        "markers": rows(
            f"SELECT key, s.name, extract(epoch FROM min({marked}))::float8 "
            f"FROM {STAGES} JOIN reconcile_attempt a ON a.stage_id = s.id GROUP BY 1, 2"
        ),
    }
