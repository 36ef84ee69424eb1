"""Starts the sandbox, a worker, a django-q2 cluster and the web server, and stops them all together."""

import fcntl
import json
import os
import signal
import socket
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import django
from django.core.management import call_command
from django.core.management.base import CommandError
from django.db import DatabaseError

from reconcile.site import server
from reconcile.site.configuration import DATABASE_FILE
from reconcile.site.demo.children import STOP_SIGNALS, Children
from reconcile.site.environment import DEMO_FILE
from reconcile.testing.sandbox import Sandbox, SandboxError

DEFAULT_PORT = 8000
SITE_FILES = (DATABASE_FILE, "settings.toml", "secret_key", "files")
CASES_WAIT = 60.0


class _Stop(BaseException):
    pass


def _stop(*_: Any) -> None:
    _ignore_signals()
    raise _Stop


def _ignore_signals() -> None:
    """A second Ctrl-C must not cut the stopping short."""
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)


def run(data: Path, port: int | None) -> None:
    for number in STOP_SIGNALS:
        signal.signal(number, _stop)
    try:
        with ExitStack() as stack:
            try:
                _run(stack, data, port)
            finally:
                _ignore_signals()
    except _Stop:
        pass
    except SandboxError as error:
        raise CommandError(str(error)) from None
    except DatabaseError as error:
        raise CommandError(f"The demo cannot use {data}: {error}. Delete it to start afresh.") from None


def _run(stack: ExitStack, data: Path, port: int | None) -> None:
    listener = stack.enter_context(_listen(port))
    _lock_folder(stack, data)
    url = server.url_of(listener)
    sandbox = Sandbox(data / "sandbox")
    stack.callback(sandbox.stop)
    sandbox.start()
    sandbox.account("mail", deliver_after=0.5)
    sandbox.account("payments", lookup=False)
    sandbox.account("billing")
    sandbox.account("sms", deliver_after=0)
    for name, delay in (("warehouse", 0), ("cards", 0), ("carrier", 2)):
        sandbox.account(name, deliver_after=delay)
    (data / DEMO_FILE).write_text(json.dumps({"url": url, "sandbox": sandbox.url}))
    os.environ.update(RECONCILE_DATA=str(data), DJANGO_SETTINGS_MODULE="reconcile.site.demo.settings")
    django.setup()
    from reconcile.site.demo import killed_job, past_week, seed

    call_command("migrate", verbosity=0, skip_checks=True)
    passwords = seed.people()
    past_week.run()
    children = stack.enter_context(Children())
    children.start("web server", lambda: server.serve(listener, workers=1, threads=8, graceful_timeout=2))
    listener.close()
    seed.work()
    killed_job.enqueue()
    children.start("django-q2 cluster", lambda: call_command("qcluster", skip_checks=True))
    children.start("worker", lambda: call_command("reconcile", "worker"))

    deadline = time.monotonic() + CASES_WAIT
    while not (killed_job.kill_in_mid_call() and seed.first_cases_are_open()) and time.monotonic() < deadline:
        children.watch(0.1, data / "log")
    _announce(url, passwords, data)
    while True:
        children.watch(1, data / "log")


def _listen(port: int | None) -> socket.socket:
    try:
        return server.listen("127.0.0.1", DEFAULT_PORT if port is None else port)
    except CommandError:
        if port is not None:
            raise
        return server.listen("127.0.0.1", 0)


def _lock_folder(stack: ExitStack, data: Path) -> None:
    try:
        # Once a folder has the demo's file, every command uses the demo's settings for it.
        if any((data / name).exists() for name in SITE_FILES) and not (data / DEMO_FILE).exists():
            raise CommandError(f"{data} holds a site that is not the demo's. Choose another with --data.")
        data.mkdir(mode=0o700, parents=True, exist_ok=True)
        # Unlike flock, this lock is not inherited, so it ends with this process.
        fcntl.lockf(stack.enter_context((data / "lock").open("w")), fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise CommandError(f"Another demo is using {data}. Stop it, or choose another with --data.") from None
    except OSError as error:
        raise CommandError(f"The demo cannot keep its data in {data}: {error.strerror}.") from None


def _announce(url: str, passwords: dict[str, str], data: Path) -> None:
    lines = [
        f"The demo is ready at {url}/",
        "",
        f"  {'Username':<10}  Password",
        *(f"  {name:<10}  {password}" for name, password in passwords.items()),
        "",
        f"Sign in as operator, and open the killed job or E-42. Data and log: {data}",
        "Press Ctrl-C to stop.",
    ]
    print("\n".join(lines), flush=True)
