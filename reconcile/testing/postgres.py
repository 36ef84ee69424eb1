"""A throwaway PostgreSQL server on loopback, for tests that need to stop, crash or restore one."""

import os
import pwd
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

import psycopg
from psycopg import sql


class PostgresError(Exception):
    """The server could not be found, created or started."""


def find_binaries() -> Path | None:
    """The directory of `initdb`: from PATH, else the newest version where Debian puts them."""
    if found := shutil.which("initdb"):
        return Path(found).resolve().parent
    installed = Path("/usr/lib/postgresql").glob("*/bin/initdb")
    newest = max(installed, key=lambda path: float(path.parents[1].name), default=None)
    return newest.parent if newest else None


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class Postgres:
    """Fully durable unless `settings` say otherwise. It trusts every local connection.

    `stop` and `crash` keep the data and the port. Leaving the `with` block, or `close`, deletes the data.
    """

    def __init__(self, port: int = 0, settings: Mapping[str, object] | None = None) -> None:
        binaries = find_binaries()
        if binaries is None:
            raise PostgresError("PostgreSQL's initdb is neither on PATH nor under /usr/lib/postgresql.")
        self.binaries = binaries
        self.port = port or free_port()
        self.settings = dict(settings or {})
        self.process: subprocess.Popen[bytes] | None = None
        self.directory = Path(tempfile.mkdtemp(prefix="reconcile-postgres-"))
        self.data = self.directory / "data"
        self.log = self.directory / "log"
        self._owner: dict[str, Any] = {"cwd": self.directory}
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root
            try:
                user = pwd.getpwnam("postgres")
            except KeyError:
                user = pwd.getpwnam("nobody")
            os.chown(self.directory, user.pw_uid, user.pw_gid)
            self._owner |= {"user": user.pw_uid, "group": user.pw_gid, "extra_groups": []}

    @property
    def url(self) -> str:
        return self.url_of("postgres")

    def url_of(self, database: str, port: int | None = None) -> str:
        """Give `port` to go through a proxy."""
        return f"postgresql://postgres@127.0.0.1:{port or self.port}/{database}"

    def create_database(self, name: str, template: str = "template1") -> str:
        """Makes a new database in place of any of that name, and returns its URL."""
        names = sql.Identifier(name), sql.Identifier(template)
        with psycopg.connect(self.url, autocommit=True) as connection:
            connection.execute(sql.SQL("DROP DATABASE IF EXISTS {} WITH (FORCE)").format(names[0]))
            connection.execute(sql.SQL("CREATE DATABASE {} TEMPLATE {}").format(*names))
        return self.url_of(name)

    def run(self, program: str, *arguments: str | os.PathLike[str]) -> str:
        """Runs one of PostgreSQL's programs as the server's owner, in `directory`."""
        done = subprocess.run(
            [self.binaries / program, *arguments], capture_output=True, text=True, **self._owner
        )
        if done.returncode:
            raise PostgresError(f"{program} failed: {done.stderr.strip()}")
        return done.stdout

    def start(self, timeout: float = 120) -> Self:
        if self.process and self.process.poll() is None:
            return self
        if not self.data.exists():
            self.run("initdb", "-D", self.data, "-Upostgres", "-Atrust", "-EUTF8", "--no-locale", "--no-sync")
        place = {"port": self.port, "listen_addresses": "127.0.0.1", "unix_socket_directories": ""}
        options = [f"--{name}={value}" for name, value in (self.settings | place).items()]
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(
                [self.binaries / "postgres", "-D", self.data, *options],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                **self._owner,
            )
        deadline = time.monotonic() + timeout
        while not self._ready():
            if self.process.poll() is not None or time.monotonic() > deadline:
                self.crash()
                raise PostgresError(f"PostgreSQL did not start:\n{self.log.read_text()[-2000:]}")
            time.sleep(0.05)
        return self

    def stop(self) -> None:
        """A fast shutdown: sessions are ended and a checkpoint is written."""
        self._end(signal.SIGINT)

    def crash(self) -> None:
        """Every server process quits at once with no checkpoint, so the next start replays the log."""
        self._end(signal.SIGQUIT)

    def restart(self) -> None:
        self.stop()
        self.start()

    def close(self) -> None:
        self.crash()
        shutil.rmtree(self.directory, ignore_errors=True)

    def __enter__(self) -> Self:
        try:
            return self.start()
        except BaseException:
            self.close()
            raise

    def __exit__(self, *error: object) -> None:
        self.close()

    def _ready(self) -> bool:
        """Asks our own data directory, because another server could be answering on the port."""
        try:
            lines = (self.data / "postmaster.pid").read_text().splitlines()
        except FileNotFoundError:
            return False
        ours = self.process is not None and lines[:1] == [str(self.process.pid)]
        return ours and lines[-1].strip() in ("ready", "standby")

    def _end(self, how: signal.Signals) -> None:
        if self.process:
            self.process.send_signal(how)
            self.process.wait()
            self.process = None
