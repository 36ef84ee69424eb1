"""boto3 builds, signs and parses; `call.http` carries the bytes.

That gives S3 the same deadline, permits and knowledge of what was sent as any other provider, and leaves
botocore no reply to retry or follow.
"""

import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import httpx

from reconcile import logs
from reconcile.core.calls import Call

_CODE = re.compile(rb"<Code>(\w{1,60})</Code>")
_LOGGERS = (
    "auth awsrequest client endpoint handlers hooks httpchecksum parsers regions retries.standard utils"
)

_call: ContextVar[Call | None] = ContextVar("reconcile_s3_call", default=None)

logs.hush(*(f"botocore.{name}" for name in _LOGGERS.split()))


class _Body(io.BytesIO):
    def stream(self) -> Iterator[bytes]:
        yield self.read()


def make_client(
    session: Any, endpoint: str, region: str, verify: bool | str | None, keys: dict[str, str], **options: Any
) -> Any:
    from botocore.config import Config

    config = Config(
        signature_version="s3v4",
        retries={"mode": "standard", "total_max_attempts": 1},
        s3={"addressing_style": "path" if endpoint else "auto"},
        # We give each checksum ourselves. The default sends one as a trailer, which many servers refuse.
        request_checksum_calculation="when_required",
        response_checksum_validation="when_required",
        defaults_mode="legacy",  # "auto" would ask the instance's metadata service.
        ignore_configured_endpoint_urls=True,
        **options,
    )
    client = session.client(
        "s3", endpoint_url=endpoint or None, region_name=region, config=config, verify=verify, **keys
    )
    client.meta.events.register("before-send.s3", _carry)
    return client


@contextmanager
def during(call: Call) -> Iterator[None]:
    token = _call.set(call)
    try:
        yield
    finally:
        _call.reset(token)


def _carry(request: Any, **_: Any) -> Any:
    """Outside a call this returns None, and botocore sends the request itself."""
    from botocore.awsrequest import AWSResponse

    if (call := _call.get()) is None:
        return None
    headers = {name: value for name, value in request.headers.items() if name.lower() != "expect"}
    body = request.body.read() if hasattr(request.body, "read") else request.body
    reply = call.http.request(request.method, request.url, headers=headers, content=body)
    return AWSResponse(request.url, reply.status_code, dict(reply.headers), _Body(reply.content))


def lacks_credentials(error: Exception) -> bool:
    from botocore.exceptions import CredentialRetrievalError, NoCredentialsError, TokenRetrievalError

    return isinstance(error, NoCredentialsError | CredentialRetrievalError | TokenRetrievalError)


def error_code(response: httpx.Response) -> str:
    found = _CODE.search(response.content)
    return found[1].decode() if found else ""
