"""A made-up `Call`, for testing a stage or a lookup alone, with no database."""

import asyncio
import json
import secrets
import threading
import time
from collections.abc import AsyncIterator, Coroutine, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager
from typing import Any

from reconcile.core.attempt_logs import RequestLog
from reconcile.core.calls import ByStage, Call
from reconcile.core.definitions import StageDefinition
from reconcile.core.definitions.stages import is_async
from reconcile.core.identity import canonical
from reconcile.errors import DefinitionError
from reconcile.providers.http import async_client, client
from reconcile.providers.http.exchanges import Exchange, Record
from reconcile.testing.keys import refuse_live

_MAX_BYTES, _MAX_DEPTH = 10_000_000, 100  # The project's own limits would need its settings.


class _Line:
    """`call.http` as a worker gives it, without the provider's rate limit."""

    uses_aiohttp = False  # It would go round the mocks of httpx.

    def __init__(self, stage: StageDefinition, reference: str, tenant: str) -> None:
        assert stage.provider is not None
        self.provider, self.record = stage.provider, Record()
        accounts = self.provider.accounts_of(tenant)
        if not accounts or accounts[0].live:
            raise DefinitionError(
                f"Tenant {tenant!r} needs an account at {self.provider.name} that is not live."
            )
        self.account = accounts[0]
        self.idempotency_key = reference if self.provider.dedupes_for else ""
        self._ends, self._one_at_a_time = time.monotonic() + stage.policy.deadline, threading.RLock()
        self._may_await = is_async(stage.send) or is_async(stage.lookup_function)
        self._clients: dict[type, Any] = {}

    def _is_awaited(self) -> bool:
        try:
            return self._may_await and bool(asyncio.get_running_loop())
        except RuntimeError:
            return False

    def client(self) -> Any:
        kind = async_client.AsyncClient if self._is_awaited() else client.Client
        if kind not in self._clients:
            self._clients[kind] = kind(self)
        return self._clients[kind]

    def permit(self) -> Any:
        logged = RequestLog("", "")
        return asyncio.sleep(0, logged) if self._is_awaited() else logged

    def expect(self, work: Coroutine[Any, Any, Any]) -> Coroutine[Any, Any, Any]:
        return work

    @asynccontextmanager
    async def async_turn(self, exchange: Exchange) -> AsyncIterator[None]:
        yield

    def time_left(self) -> float:
        return self._ends - time.monotonic()

    @contextmanager
    def turn(self, exchange: Exchange) -> Iterator[None]:
        with self._one_at_a_time:
            yield


def call_for(
    stage: StageDefinition,
    input: Any = None,
    *,
    results: Mapping[str, dict[str, Any]] | None = None,
    **fields: Any,
) -> Call:
    """`results` are the `details` of earlier stages, by name. Any other field of `Call` may be given too."""
    if not isinstance(stage, StageDefinition):
        raise DefinitionError(f"call_for takes a stage, then its input. It was given {type(stage).__name__}.")
    refuse_live([stage.provider])
    operation, given = stage.operation, dict(results or {})
    # Not fixed, because a test provider remembers the references of earlier runs.
    references = {each.name: f"rc{secrets.token_hex(14)}" for each in operation.every_stage}
    if unknown := given.keys() - references.keys():
        raise DefinitionError(f"{operation.name} has no stage {min(unknown)!r}.")
    reference = references[stage.name] = fields.pop("reference", references[stage.name])
    made_up: dict[str, Any] = {
        "operation": operation.name,
        "operation_id": 1,
        "tenant": "",
        "key": "test",
        "version": operation.version,
        "input": json.loads(canonical({} if input is None else input, _MAX_BYTES, _MAX_DEPTH)),
        "stage": stage.name,
        "reference": reference,
        "references": ByStage(references),
        "results": ByStage({name: given.get(name, {}) for name in references}),
        "attempt": 1,
        "line": _Line(stage, reference, fields.get("tenant", "")) if stage.provider else None,
    }
    return Call(**{**made_up, **fields})
