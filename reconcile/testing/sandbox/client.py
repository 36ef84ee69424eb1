"""Starts a sandbox and controls its accounts, from any process."""

import http.client
import json
import os
import signal
import subprocess
import sys
import time
from datetime import timedelta
from pathlib import Path
from typing import Any, Self
from urllib.parse import quote, urlsplit

Record = dict[str, Any]
Duration = float | timedelta
_UNSET: Any = object()


class SandboxError(Exception):
    """The sandbox could not be started or reached, or refused an instruction."""


def _seconds(value: object) -> float:
    if isinstance(value, timedelta):
        return value.total_seconds()
    raise TypeError(f"The sandbox takes JSON values and timedelta, not {value!r}.")


class Account:
    """One provider inside a sandbox. `url` is the `base_url` to give a Provider."""

    def __init__(self, url: str) -> None:
        self.url = url.rstrip("/")

    def __repr__(self) -> str:
        return f"Account({self.url!r})"

    def configure(self, **changes: Any) -> Record:
        """Changes the given settings, keeps the others, and returns them all."""
        return self._ask("configure", **changes)

    def script(
        self,
        fault: str,
        times: int | None = _UNSET,
        on: str = "send",
        match: str | None = None,
        *,
        every: int | None = None,
        rate: float | None = None,
        seed: int = 0,
        **options: Any,
    ) -> None:
        """Adds a fault. It strikes once by default, or until cleared if `every` or `rate` is given."""
        if times is _UNSET:
            times = 1 if every is None and rate is None else None
        choice = {"times": times, "on": on, "match": match, "every": every, "rate": rate, "seed": seed}
        self._ask("script", fault=fault, **choice, **options)

    def clear_script(self) -> None:
        self._ask("clear_script")

    def release(self) -> int:
        """Lets go of the requests that `hang` holds now, and returns how many there were."""
        return self._ask("release")

    def wait_held(self, count: int = 1, timeout: float = 60) -> None:
        """Returns once `hang` holds that many requests."""
        deadline = time.monotonic() + timeout
        while (held := self.counts()["held"]) < count:
            if time.monotonic() > deadline:
                raise SandboxError(f"{self.url} holds {held} requests after {timeout} s, not {count}.")
            time.sleep(0.02)

    def reset(self) -> None:
        """Forgets the script, ledger, keys, webhooks and request log. Settings stay."""
        self._ask("reset")

    def effects(self, ref: str | None = None) -> list[Record]:
        """The ledger, oldest first. Lookup lag and faults do not touch it."""
        return self._ask("effects", ref=ref)

    def requests(self) -> list[Record]:
        """Every send and lookup in order of arrival. `status` is None where no reply was begun."""
        return self._ask("requests")

    def counts(self) -> Record:
        return self._ask("counts")

    def statement(self) -> str:
        return self._ask("statement")

    def set_status(self, id: str, status: str) -> Record:
        return self._ask("set_status", id=id, status=status)

    def plant(self, kind: str, ref: str, **fields: Any) -> Record:
        """Adds an effect that no request made. `id`, `status` and `at` may be among the fields."""
        return self._ask("plant", kind=kind, ref=ref, **fields)

    def amend(self, id: str, **fields: Any) -> Record:
        """Changes an effect's `amount`, `currency` or `at`, and tells nobody."""
        return self._ask("amend", id=id, **fields)

    def webhooks(self) -> list[Record]:
        """Every event so far: `id`, `type`, `body` as signed, and the receiver's `answers`."""
        return self._ask("webhooks")

    def replay_webhooks(self, *ids: str) -> list[int | None]:
        """Delivers these events (default: all) again in this order, and returns the answers."""
        return self._ask("replay_webhooks", ids=ids)

    def _ask(self, action: str, /, **arguments: Any) -> Any:
        parts = urlsplit(self.url)
        body = json.dumps(arguments, default=_seconds).encode()
        connection = http.client.HTTPConnection(parts.netloc, timeout=120)
        try:
            connection.request("POST", f"{parts.path}/_control/{action}", body)
            reply = connection.getresponse()
            result = json.load(reply)
        except (OSError, ValueError, http.client.HTTPException) as error:
            raise SandboxError(f"No sandbox answers at {self.url}: {error}") from error
        finally:
            connection.close()
        if reply.status != 200:
            raise SandboxError(result["error"]["message"])
        return result


class Sandbox:
    """The server's process. Started again, it has the same port, accounts and ledgers."""

    def __init__(self, data_dir: str | os.PathLike[str], port: int = 0) -> None:
        self.data_dir: Path | None = Path(data_dir).resolve()
        self.port = port
        self.process: subprocess.Popen[str] | None = None

    @classmethod
    def at(cls, url: str) -> Self:
        """Attaches to a running sandbox, which `stop` then leaves alone."""
        sandbox = cls(".", urlsplit(url).port or 80)
        sandbox.data_dir = None
        return sandbox

    @property
    def url(self) -> str:
        if not self.port:
            raise SandboxError("The sandbox has no URL until it is started.")
        return f"http://127.0.0.1:{self.port}"

    def start(self) -> Self:
        if self.data_dir is None or (self.process and self.process.poll() is None):
            return self
        options = ["--data", str(self.data_dir), "--port", str(self.port), "--parent", str(os.getpid())]
        self.process = subprocess.Popen(
            [sys.executable, "-m", __name__.rpartition(".")[0], *options],
            cwd=Path(__file__).resolve().parents[3],  # finds this very copy, installed or not
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            text=True,
        )
        assert self.process.stdout
        with self.process.stdout as output:
            port = urlsplit(output.readline().strip()).port
        if not port:
            self.stop()
            raise SandboxError(
                f"The sandbox did not start on port {self.port} with {self.data_dir}. It says why on stderr."
            )
        self.port = port
        return self

    def stop(self, how: signal.Signals = signal.SIGTERM) -> None:
        if self.process:
            self.process.send_signal(how)
            self.process.wait()
            self.process = None

    def kill(self) -> None:
        self.stop(signal.SIGKILL)

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *error: object) -> None:
        self.stop()

    def account(
        self,
        name: str,
        dedupes_for: Duration | None = None,
        lookup: bool = True,
        lookup_lag: Duration = 0,
        deliver_after: Duration | None = 0,
        latency: Duration = 0,
        webhook_url: str | None = None,
        webhook_secret: str | None = None,
    ) -> Account:
        """Creates the account, or replaces all its settings and keeps its ledger."""
        account = Account(f"{self.url}/{quote(name, safe='')}")
        account._ask(
            "open",
            dedupes_for=dedupes_for,
            lookup=lookup,
            lookup_lag=lookup_lag,
            deliver_after=deliver_after,
            latency=latency,
            webhook_url=webhook_url,
            webhook_secret=webhook_secret,
        )
        return account
