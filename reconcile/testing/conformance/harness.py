"""An adapter under test: the real engine on one side, a fault proxy and the test server on the other."""

import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any
from urllib.parse import urlsplit

from reconcile import Call, Operation, Provider
from reconcile.core import registry
from reconcile.core.states import State
from reconcile.db import clock
from reconcile.models import Stage
from reconcile.providers.events import Delivery
from reconcile.testing.clock import skipping
from reconcile.testing.keys import refuse_live
from reconcile.testing.proxy import HttpProxy, TcpProxy
from reconcile.worker import inline

Function = Callable[[Any, Call], Any]
_A_MONTH = 30 * 86_400


@dataclass(kw_only=True)
class Adapter:
    """How to drive one adapter. `send` and `find` get the provider and the call, whose `key` is unique."""

    url: str  # Of your test server.
    provider: Callable[[str], Provider]  # Given the URL to call in place of that one.
    send: Function
    effects: Callable[[], int]  # Counts the effects in the server's own records.
    find: Function | None = None
    last_bytes: bytes = b""  # For a protocol other than HTTP: what a request ends with.
    delivery: Callable[[str, str], Delivery] | None = None  # A webhook, given our reference and their id.
    signs_body: bool = True


class Bench:
    def __init__(self, adapter: Adapter, proxy: Any, url: str) -> None:
        self.adapter, self.proxy, self.provider = adapter, proxy, adapter.provider(url)
        refuse_live([self.provider])
        self._before = adapter.effects()

    def effects(self) -> int:
        return self.adapter.effects() - self._before

    def lose_reply(self) -> None:
        if self.adapter.last_bytes:
            self.proxy.cut(after=self.adapter.last_bytes)
        else:
            self.strike_write("drop_reply")

    def strike_write(self, fault: str, times: int | None = 1, **options: Any) -> None:
        self.proxy.script(fault, times, when=is_write, **options)

    def run(self, *, lookup: bool = True, adopt: bool = False, wait: float = _A_MONTH) -> Stage:
        """New work, taken as far as it goes in `wait` seconds, which are skipped."""
        key = secrets.token_hex(6)
        operation = Operation(f"conformance_{key}")
        stage = operation.stage(partial(self.adapter.send, self.provider), name="act", provider=self.provider)
        if lookup and self.adapter.find:
            stage.lookup(partial(self.adapter.find, self.provider))
        record = operation.adopt(key, references={"act": f"never{key}"}) if adopt else operation.start(key)
        return self.resume(record.stages.get(), wait)

    def resume(self, stage: Stage, wait: float = _A_MONTH) -> Stage:
        """Stops early once the stage needs a person, since polling would go on for all of `wait`."""
        end, span = clock.now().timestamp() + wait, 60.0
        while True:
            left = max(end - clock.now().timestamp(), 0)
            inline.run_due(stage.operation_id, min(span, left))
            stage = Stage.objects.get(id=stage.id)
            if span >= left or not stage.due_at or (stage.state == State.UNKNOWN and stage.concern):
                return stage
            span *= 2


def is_write(request: Any) -> bool:
    return request.method not in ("GET", "HEAD")


@contextmanager
def bench_for(adapter: Adapter) -> Iterator[Bench]:
    server = urlsplit(adapter.url)
    proxy: Any = (
        TcpProxy(server.hostname or "", server.port or 0)
        if adapter.last_bytes
        else HttpProxy(adapter.url, keep_host=True)
    )
    with skipping(), registry.scratch(), proxy:
        url = f"{server.scheme}://{proxy.host}:{proxy.port}" if adapter.last_bytes else proxy.url
        yield Bench(adapter, proxy, url)
