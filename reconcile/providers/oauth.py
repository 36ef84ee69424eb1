"""OAuth 2's client credentials, by httpx-auth, which keeps a token until it is about to expire."""

import threading
from collections.abc import Generator
from typing import Any

import httpx

from reconcile.errors import DefinitionError

try:
    from httpx_auth import OAuth2, OAuth2ClientCredentials
except ImportError:
    raise DefinitionError("OAuth needs httpx-auth. Install reconcile-console[oauth].") from None


class ClientCredentials(OAuth2ClientCredentials):
    """The library would go on using a token that was revoked, so this replaces one that meets a 401."""

    requires_request_body = True  # It may be sent again.

    def __init__(self, token_url: str, client_id: str, client_secret: str, **options: Any) -> None:
        if not (token_url and client_id and client_secret):
            raise DefinitionError("ClientCredentials needs a token_url, a client_id and a client_secret.")
        super().__init__(token_url, client_id, client_secret, **{"timeout": 5, **options})
        self._fetching = threading.Lock()  # Or each call that finds no token would fetch one.
        self._latest = ""

    def auth_flow(self, request: httpx.Request) -> Generator[httpx.Request, httpx.Response, None]:
        used = self._sign(request)
        if (yield request).status_code == httpx.codes.UNAUTHORIZED:
            self._sign(request, refused=used)
            yield request

    def _sign(self, request: httpx.Request, refused: str | None = None) -> str:
        with self._fetching:
            if refused == self._latest:
                OAuth2.token_cache.tokens.pop(self.state, None)
            self._latest = next(super().auth_flow(request)).headers[self.header_name]
            return self._latest
