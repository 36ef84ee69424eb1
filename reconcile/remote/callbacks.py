"""Steps that reach another service as signed requests. A worker makes them, like any other call."""

import base64
import json
import os
import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from ipaddress import ip_address
from typing import TYPE_CHECKING, Any, cast
from urllib.parse import urlsplit

from django.core.checks import CheckMessage, Error, Warning

from reconcile import conf
from reconcile.core import redaction, registry
from reconcile.core.calls import Call
from reconcile.core.reasons import _, not_sent
from reconcile.core.states import Step
from reconcile.errors import DefinitionError, InvalidInput
from reconcile.outcomes import Outcome, Retry, Unknown
from reconcile.remote.oauth import OAuthClient

if TYPE_CHECKING:
    import httpx

POLL = "poll"  # In place of a URL: the service claims the step, and is not called.
SHORTEST_KEY = 24  # In bytes, as Standard Webhooks asks.
_NO_CREDENTIALS, _NO_TLS = "reconcile.E701", "reconcile.W701"


def work_of(call: Call, step: str, seconds_left: float) -> dict[str, Any]:
    """What a service is told about a step, whether it claims it or is called."""
    names = ("operation", "operation_id", "tenant", "key", "version", "stage", "reference", "provider_ref")
    return {
        "step": str(step),
        **{name: getattr(call, name) for name in (*names, "attempt", "redo", "input", "results")},
        "account": call.account_id,
        "seconds_left": round(max(seconds_left, 0), 3),
    }


@dataclass(frozen=True)
class Callbacks:
    urls: dict[str, str]  # By "send", "redo" and "lookup".
    secret_env: str
    connect_timeout: float
    oauth: OAuthClient | None = None

    def send(self, call: Call) -> Outcome:
        import httpx

        role = "redo" if call.redo else "send"
        try:
            request = self._signed(call, role, Step.SEND)
        except DefinitionError as error:
            return Retry(reason=not_sent(error))
        try:
            reply = call.http.post(**request)
        except httpx.HTTPStatusError as error:
            status = error.response.status_code
            if status == httpx.codes.TOO_MANY_REQUESTS or (self.oauth and status == httpx.codes.UNAUTHORIZED):
                raise
            # The status is the service's and not the provider's, so even a 400 may follow an effect.
            return Unknown(_("The %(role)s callback answered %(status)s.", role=role, status=status))
        return _outcomes(call, reply, Step.SEND)[0]

    def look_up(self, call: Call) -> list[Outcome]:
        return _outcomes(call, call.http.post(**self._signed(call, "lookup", Step.LOOKUP)), Step.LOOKUP)

    def _signed(self, call: Call, role: str, step: str) -> dict[str, Any]:
        import httpx
        from standardwebhooks import Webhook

        if role not in self.urls:
            raise DefinitionError(f"The {role} of {call.stage!r} has no callback. Its service claims it.")
        now, message_id = datetime.now(UTC), f"msg_{uuid.uuid4().hex}"
        data = work_of(call, step, call.time_left)
        body = json.dumps({"type": f"stage.{role}", "timestamp": now.isoformat(), "data": data})
        headers = {
            "content-type": "application/json",
            "webhook-id": message_id,
            "webhook-timestamp": str(int(now.timestamp())),
            "webhook-signature": " ".join(Webhook(key).sign(message_id, now, body) for key in self.keys()),
        }
        timeout = httpx.Timeout(max(call.time_left, 0.001), connect=self.connect_timeout)
        auth = self.oauth and self.oauth.auth()
        return {"url": self.urls[role], "content": body, "headers": headers, "timeout": timeout, "auth": auth}

    def keys(self) -> list[bytes]:
        """The variable may hold several secrets, so that one can replace another without a gap."""
        secrets = os.environ.get(self.secret_env, "").replace(",", " ").split()
        if not secrets:
            raise DefinitionError(f"The environment variable {self.secret_env} is not set.")
        redaction.protect(*secrets)
        texts = [secret.removeprefix("whsec_").rstrip("=") for secret in secrets]
        try:
            keys = [base64.b64decode(text + "=" * (-len(text) % 4), validate=True) for text in texts]
        except ValueError:
            keys = [b""]
        if min(map(len, keys)) < SHORTEST_KEY:
            raise DefinitionError(f"{self.secret_env} must hold at least {SHORTEST_KEY} bytes in base64.")
        return keys


def _outcomes(call: Call, reply: "httpx.Response", step: str) -> list[Outcome]:
    from reconcile.remote import reported_logs, reports  # Late, since they load httpx and pydantic.
    from reconcile.worker.call_guard import CallGuard

    try:
        said = reports.parse(reply.content)
        cast(CallGuard, call.line).reported = (reported_logs.exchanges(said), said.traceback or "")
        return said.outcomes(step)
    except InvalidInput as error:
        return [Unknown(_("The callback's reply is not an outcome. %(error)s", error=error))]


def faults() -> Iterator[CheckMessage]:
    """The system check of callbacks' secrets and URLs."""
    for operation in registry.definitions():
        for stage in operation.every_stage:
            callbacks = getattr(stage.send, "__self__", None)
            if not isinstance(callbacks, Callbacks) or not callbacks.urls:
                continue
            of = f"The callbacks of {operation.name}.{stage.name}"
            try:
                callbacks.keys()
            except DefinitionError as error:
                hint = "Make a secret with: echo whsec_$(openssl rand -base64 32)"
                yield Error(f"{of} cannot be signed. {error}", hint=hint, id=_NO_CREDENTIALS)
            if conf.options().production and any(map(_is_exposed, callbacks.urls.values())):
                yield Warning(f"{of} carry its input without TLS.", id=_NO_TLS)
            if callbacks.oauth:
                yield from _faults_of_oauth(callbacks.oauth, of)


def _faults_of_oauth(oauth: OAuthClient, of: str) -> Iterator[CheckMessage]:
    try:
        oauth.auth()
    except DefinitionError as error:
        yield Error(f"{of} cannot get a token. {error}", id=_NO_CREDENTIALS)
    if conf.options().production and _is_exposed(oauth.token_url):
        yield Warning(f"{of} ask for their token without TLS.", id=_NO_TLS)


def _is_exposed(url: str) -> bool:
    parts = urlsplit(url)
    try:
        return parts.scheme == "http" and not ip_address(parts.hostname or "").is_loopback
    except ValueError:
        return parts.hostname != "localhost"
