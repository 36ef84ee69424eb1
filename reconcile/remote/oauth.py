"""The token for callbacks to a service that stands behind an OAuth gateway."""

import os
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING

from reconcile.core import redaction
from reconcile.errors import DefinitionError

if TYPE_CHECKING:
    import httpx


@dataclass(frozen=True)
class OAuthClient:
    token_url: str
    client_id: str
    client_secret_env: str
    scope: str = ""
    audience: str = ""

    def auth(self) -> "httpx.Auth":
        if not (secret := os.environ.get(self.client_secret_env)):
            raise DefinitionError(f"The environment variable {self.client_secret_env} is not set.")
        redaction.protect(secret)
        return _auth(self, secret)


@cache
def _auth(client: OAuthClient, secret: str) -> "httpx.Auth":
    from reconcile.providers.oauth import ClientCredentials  # It needs an extra.

    more = {"audience": client.audience} if client.audience else {}
    return ClientCredentials(client.token_url, client.client_id, secret, scope=client.scope, **more)
