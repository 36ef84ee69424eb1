"""A host project for the benchmarks that measure Reconcile alone. Run as a module, it is a worker."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import urlsplit

import dj_database_url
import django
from django.conf import settings
from django.core.management import call_command
from django.db import connection

from benchmarks.processes import ROOT
from reconcile import Absent, Account, AsyncCall, Call, Done, Operation, Provider
from reconcile.testing.postgres import Postgres
from reconcile.testing.sandbox import Sandbox

VARIABLE = "BENCHMARK_HOST"
ASYNC_HTTP = "BENCHMARK_ASYNC_HTTP"
PURGE_AFTER = "BENCHMARK_PURGE_AFTER"
MAIL_RATE, LIMITED_RATE, SETTLE_RATE = 200, 50, 200
PATIENCE = 900
TOKEN = "only-for-the-benchmark"

_APPS = ["django.contrib.auth", "django.contrib.contenttypes", "django.contrib.sessions"]
_MIDDLEWARE = [
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
]


def _send(call: Call) -> Done:
    return Done(provider_ref=call.http.post("/messages", json={"ref": call.reference}).json()["id"])


async def _send_async(call: AsyncCall) -> Done:
    return Done(provider_ref=(await call.http.post("/messages", json={"ref": call.reference})).json()["id"])


def _find(call: Call) -> list[Done] | Absent:
    found = call.http.get("/messages", params={"ref": call.reference}).json()["messages"]
    return [Done(provider_ref=each["id"]) for each in found] or Absent()


def _children(call: Call) -> list[dict[str, str]]:
    return [{"key": f"{call.key}/{number}"} for number in range(call.input["size"])]


def _declare(name: str, provider: Provider, stages: str = "a") -> None:
    operation = Operation(name, team="benchmark")
    for index, stage in enumerate(stages):
        operation.stage(_send, name=stage, provider=provider, after=list(stages[:index][-1:])).lookup(_find)


def configure() -> None:
    database_url, sandbox = json.loads(os.environ[VARIABLE])
    settings.configure(
        SECRET_KEY="benchmark",
        ALLOWED_HOSTS=["testserver"],
        INSTALLED_APPS=[*_APPS, "django_tables2", "reconcile", "operations"],
        MIDDLEWARE=_MIDDLEWARE,
        TEMPLATES=[{"BACKEND": "django.template.backends.django.DjangoTemplates", "APP_DIRS": True}],
        ROOT_URLCONF="benchmarks.urls",
        DATABASES={"default": dj_database_url.parse(database_url, conn_max_age=None)},
        LOGGING={
            "version": 1,
            "disable_existing_loggers": False,
            "loggers": {"reconcile": {"level": "ERROR"}},
        },
        RECONCILE={
            "THREADS": 64,
            "ASYNC_HTTP": os.environ.get(ASYNC_HTTP, "httpcore"),
            "CONSOLE": {"SEARCH_RATE": "10000/m", "REPORT_RATE": "10000/m"},
            "METRICS": {"TOKEN": TOKEN},
        },
        OPERATIONS={"MAIL": {"base_url": f"{sandbox}/mail", "rate": f"{MAIL_RATE}/s"}},
    )
    django.setup()
    from operations.providers import mail

    def provider(name: str, **options: Any) -> Provider:
        return Provider(name, f"{sandbox}/{name}", dedupes_for=None, trip_after=None, **options)

    _declare("code", mail)
    _declare("limited", provider("limited", rate=f"{LIMITED_RATE}/s"))
    _declare("stuck", provider("stuck"))
    _declare("settle", provider("settle", rate=f"{SETTLE_RATE}/s"))
    _declare("three", plain := provider("plain", lookup_after=[0]), "abc")
    _declare("one", plain)

    def account_of(tenant: str) -> Account:
        """Tenant "well-7" has an account of its own at the sandbox's "well"."""
        address = f"{sandbox}/{tenant.partition('-')[0]}"
        return Account(tenant, base_url=address, headers={"Authorization": f"Bearer key-of-{tenant}"})

    for name in ("each", "calm"):
        _declare(name, Provider(name, dedupes_for=3600, accounts=account_of, private_addresses=True))
    slow = provider("slow", connect_timeout=10, read_timeout=20, deadline=30)
    Operation("slow", team="benchmark").stage(_send_async, name="a", provider=slow)
    Operation("parent", team="benchmark").children(operation("one"), name="all")(_children)


@contextmanager
def project() -> Iterator[Sandbox]:
    """Sets this process up as the host, on a PostgreSQL and a sandbox of its own."""
    with Postgres() as postgres, tempfile.TemporaryDirectory() as scratch, Sandbox(scratch) as sandbox:
        os.environ[VARIABLE] = json.dumps([postgres.create_database("host"), sandbox.url])
        configure()
        call_command("migrate", verbosity=0)
        try:
            yield sandbox
        finally:
            connection.close()


def copy_database(name: str) -> None:
    """Copies the one in use. The copy becomes an installation of its own, or it would refuse to send."""
    from reconcile.models.installation import Installation

    source = connection.settings_dict["NAME"]
    use_database("postgres")
    with connection.cursor() as cursor:
        cursor.execute(f"DROP DATABASE IF EXISTS {name} WITH (FORCE)")
        cursor.execute(f"CREATE DATABASE {name} TEMPLATE {source}")
    use_database(name)
    Installation.objects.all().delete()
    use_database(source)


def use_database(name: str) -> None:
    """For this process, and the workers that it starts from now on."""
    connection.close()
    connection.settings_dict["NAME"] = name
    url, sandbox = json.loads(os.environ[VARIABLE])
    os.environ[VARIABLE] = json.dumps([urlsplit(url)._replace(path=f"/{name}").geturl(), sandbox])


@contextmanager
def workers(count: int, *arguments: str) -> Iterator[None]:
    from reconcile.models import Worker

    Worker.objects.all().delete()
    command = [sys.executable, "-m", "benchmarks.host", *arguments]
    started = [subprocess.Popen(command, cwd=ROOT) for _ in range(count)]
    try:
        wait_for(lambda: Worker.objects.filter(lane="interactive").count() >= count)
        time.sleep(1)
        yield
    finally:
        for process in started:
            process.terminate()
        for process in started:
            process.wait()


def operation(name: str) -> Operation:
    from reconcile.core import registry

    found = registry.latest(name)
    assert isinstance(found, Operation)
    return found


def wait_for(condition: Callable[[], object], every: float = 0.2) -> None:
    end = time.monotonic() + PATIENCE
    while not condition():
        if time.monotonic() > end:
            raise SystemExit(f"The work was not finished after {PATIENCE} s.")
        time.sleep(every)


def _purge_after(seconds: float) -> None:
    """The settings allow no age under an hour, and the sweep would prune only once in each."""
    from reconcile import conf
    from reconcile.worker import tasks

    object.__setattr__(conf.retention(), "purge_after", seconds)
    for task in tasks.installed:
        if isinstance(task, tasks.Task) and task.name == "prune":
            task.every = seconds / 10


if __name__ == "__main__":
    configure()
    if PURGE_AFTER in os.environ:
        _purge_after(float(os.environ[PURGE_AFTER]))
    call_command("reconcile", "worker", *sys.argv[1:])
