"""The proxy between every stage and its test provider, and the count of what got through."""

import hashlib
import json
import secrets
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from reconcile.core import registry
from reconcile.models import Stage
from reconcile.providers.http import network
from reconcile.testing.proxy import HttpProxy, ProxiedRequest
from reconcile.testing.proxy.http_proxy import Answer

RETRY_AFTER = 7


def _answer(status: int, retry_after: int | None = None) -> dict[str, Any]:
    return {"status": status, "retry_after": retry_after, "body": b"{}", "headers": {}}


# What a worker may ask for, as the proxy's own faults.
_FAULTS: dict[str, tuple[str, dict[str, Any]]] = {
    "kill": ("drop_reply", {}),
    "slow": ("hold_after", {}),
    "lose_reply": ("drop_reply", {}),
    "drop": ("drop_request", {}),
    "500": ("answer", _answer(500)),
    "500_after": ("answer_after", _answer(500)),
    "503": ("answer", _answer(503)),
    "429": ("answer", _answer(429, RETRY_AFTER)),
    "429_at_once": ("answer", _answer(429, 0)),
}


@dataclass
class SeenRequest:
    """A request, with what its worker said of it."""

    operation_id: int
    stage: str
    step: str
    attempt: int
    provider: str
    origin: str
    at: float  # On the drill's clock, as it left the stage.
    pid: int
    fault: str
    timeout: float | None
    has_effect: bool
    request: ProxiedRequest
    their_id: str = ""

    @property
    def is_write(self) -> bool:
        return self.step == "send" and self.has_effect

    @property
    def took_effect(self) -> bool:
        """A forwarded write counts unless it got a 4xx, which includes a conflict over a repeated key."""
        status = self.request.upstream_status
        return self.is_write and self.request.forwarded and not (status and 400 <= status < 500)

    @property
    def made_something(self) -> bool:
        """A 201 or an id in the reply tells this from a write that only fetches a token."""
        return self.took_effect and bool(self.their_id or self.request.upstream_status == 201)

    def repeats(self, other: "SeenRequest") -> bool:
        ours, theirs = self.request, other.request
        return (ours.method, ours.path, ours.body) == (theirs.method, theirs.path, theirs.body)

    @property
    def key(self) -> str:
        headers = self.request.headers
        conditional = "If-None-Match: *" if headers.get("If-None-Match") == "*" else ""
        return conditional or headers.get(registry.providers[self.provider].idempotency_header, "")

    @property
    def target(self) -> str:
        """The method and path, without the query, which may hold content."""
        return f"{self.request.method} {self.request.path.partition('?')[0]}"

    @property
    def digest(self) -> str:
        if self.request.headers.get_content_maintype() == "multipart":
            return ""  # Its boundary is new each time.
        return hashlib.sha256(self.request.body).hexdigest()

    def __str__(self) -> str:
        key = f"key {self.key}" if self.key else "no key"
        made = f", id {self.their_id}" if self.their_id else ""
        return f"attempt {self.attempt} {self.target} ({key}, answered {self.request.upstream_status}{made})"


def count_effects(requests: list[SeenRequest]) -> int:
    """A repeat is another effect unless it bears the same key to a provider that deduplicates.

    Where the provider answers a repeat with a new id, it has not deduplicated, whatever was declared.
    """
    ids: dict[Any, set[str]] = {}
    for seen in requests:
        if seen.took_effect:
            deduplicated = seen.key and registry.providers[seen.provider].dedupes_for
            effect = (seen.request.method, seen.request.path, seen.key) if deduplicated else id(seen)
            ids.setdefault(effect, set()).update(filter(None, [seen.their_id]))
    return sum(max(len(found), 1) for found in ids.values())


class DrillProxy(HttpProxy):
    """One port for every provider. A header, whose name is secret, says where each request was going."""

    def __init__(self) -> None:
        super().__init__("http://127.0.0.1")
        self.header = f"X-Drill-{secrets.token_hex(12)}"
        self.seen: list[SeenRequest] = []
        self.kill: Callable[[int], None] = lambda pid: None
        self._of: dict[int, SeenRequest] = {}
        self._bind()  # The port is known before any thread exists.

    def of(self, stage: Stage) -> list[SeenRequest]:
        wanted = stage.operation_id, stage.name
        return [seen for seen in list(self.seen) if (seen.operation_id, seen.stage) == wanted]

    def shares_its_key(self, write: SeenRequest) -> bool:
        """Whether other work used the same key, so that the provider would take this for a repeat."""
        header = registry.providers[write.provider].idempotency_header
        return bool(write.request.headers.get(header)) and any(
            (other.provider, other.target, other.key) == (write.provider, write.target, write.key)
            for other in list(self.seen)
            if other.is_write and (other.operation_id, other.stage) != (write.operation_id, write.stage)
        )

    def _choose(self, request: ProxiedRequest) -> dict[str, Any]:
        if self.header not in request.headers:
            request.fault = "drop_request"
            return {}
        seen = SeenRequest(**json.loads(request.headers[self.header]), request=request)
        del request.headers[self.header]
        self._of[id(request)] = seen
        self.seen.append(seen)
        request.fault, options = _FAULTS.get(seen.fault, (None, {}))
        return options

    def _forward(self, request: ProxiedRequest) -> Answer | None:
        seen = self._of[id(request)]
        verify = registry.providers[seen.provider].verify
        tls = network.tls_context(verify) if seen.origin.startswith("https") else None
        answer = HttpProxy(seen.origin, keep_host=True, tls=tls)._forward(request)
        if answer and seen.is_write and answer[0] < 300:
            with suppress(ValueError, AttributeError):
                seen.their_id = str(json.loads(answer[2]).get("id") or "")[:100]
        if seen.fault == "kill":
            self.kill(seen.pid)
        return answer
