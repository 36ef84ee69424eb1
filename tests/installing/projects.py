"""New Django projects, made by `django-admin startproject` in a folder outside the checkout."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import uuid
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import dj_database_url
import psycopg
import pytest
from django.conf import settings
from django.core.management import call_command
from django.db import connection

from reconcile.testing.postgres import free_port
from tests.support import wait_for

APPS = Path(__file__).parent / "apps"


class Project(ExitStack):
    def __init__(self, folder):
        super().__init__()
        self.folder, self.running = folder / "project", {}
        self.folder.mkdir()
        # The wheel's packages alone: not the checkout's other apps, settings or templates.
        (folder / "installed").mkdir()
        for package in ("reconcile", "operations"):
            (folder / "installed" / package).symlink_to(settings.ROOT / package)
        self.environment = {
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "PYTHONPATH": str(folder / "installed"),
            "HOME": str(folder),
            "LANG": "C.UTF-8",
        }
        self.callback(lambda: [self.stop(name) for name in list(self.running)])

    def create(self):
        call_command("startproject", "config", self.folder)

    def run(self, *command, check=True):
        done = subprocess.run(
            command, cwd=self.folder, env=self.environment, capture_output=True, text=True, timeout=200
        )
        assert not (check and done.returncode), f"{done.stdout}{done.stderr}{self.logs()}"
        return done

    def manage(self, *arguments):
        return self.run("python", "manage.py", *arguments).stdout

    def shell(self, code):
        return self.manage("shell", "--verbosity", "0", "--command", code).strip()

    def start(self, name, *command):
        self.stop(name)
        with open(self.folder.parent / f"{name}.log", "a") as log:
            self.running[name] = subprocess.Popen(
                command, cwd=self.folder, env=self.environment, stdout=log, stderr=log, start_new_session=True
            )

    def stop(self, name):
        if process := self.running.pop(name, None):
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()

    def logs(self):
        return "".join(
            f"\n{path.name}:\n{path.read_text()[-3000:]}" for path in self.folder.parent.glob("*.log")
        )

    def append(self, name, text):
        (self.folder / name).parent.mkdir(exist_ok=True)
        with open(self.folder / name, "a") as file:
            file.write(f"{text}\n")

    def use_the_runs_database(self, pooled=False):
        """A new database on the run's PostgreSQL, if it has one. Otherwise the project keeps its SQLite."""
        if connection.vendor == "postgresql":
            database = self.enter_context(_new_database())
            if pooled:
                database |= {"HOST": "127.0.0.1", "PORT": self._start_pgbouncer(database)}
            self.append("config/settings.py", f"DATABASES = {{'default': {dict(database)!r}}}")

    def _start_pgbouncer(self, database):
        folder, port = Path(self.enter_context(tempfile.TemporaryDirectory())), free_port()
        self.start("pgbouncer", *pgbouncer_command(folder, port, database))
        self.callback(self.stop, "pgbouncer")
        self.pool_port = port
        wait_for_port(port)
        return port


def pgbouncer_command(folder, port, database):
    if not (program := shutil.which("pgbouncer", path=f"{os.environ['PATH']}{os.pathsep}/usr/sbin")):
        pytest.skip("needs pgbouncer")
    folder.chmod(0o755)
    names = {"host": "HOST", "port": "PORT", "user": "USER", "password": "PASSWORD"}
    server = " ".join(f"{name}={database[key]}" for name, key in names.items() if database[key])
    (folder / "pgbouncer.ini").write_text(
        f"[databases]\n{database['NAME']} = {server}\n[pgbouncer]\nlisten_addr = 127.0.0.1\n"
        f"listen_port = {port}\nunix_socket_dir =\nauth_type = any\npool_mode = transaction\n"
        # A few connections, handed round and wiped after each transaction: no session state survives.
        "default_pool_size = 3\nserver_round_robin = 1\nserver_reset_query_always = 1\n"
        "log_connections = 0\nlog_disconnections = 0\n"
    )
    return [program, *(["--user", "nobody"] if os.geteuid() == 0 else []), folder / "pgbouncer.ini"]


@contextmanager
def _new_database():
    url, name = os.environ["DATABASE_URL"], f"reconcile_host_{uuid.uuid4().hex}"
    with psycopg.connect(url, autocommit=True) as server:
        server.execute(f"CREATE DATABASE {name}")
        try:
            yield {**dj_database_url.parse(url), "NAME": name}
        finally:
            server.execute(f"DROP DATABASE {name} WITH (FORCE)")


def wait_for_port(port):
    def answers():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    wait_for(answers, f"port {port}")
