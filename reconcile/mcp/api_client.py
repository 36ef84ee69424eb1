"""The HTTP API as the tools call it. The site checks the token, so this process needs no other access."""

from typing import Any

import httpx
from mcp.server.mcpserver.exceptions import ToolError

from reconcile.mcp.marking import marked

TIMEOUT = 30


class ApiClient:
    def __init__(self, url: str, token: str) -> None:
        headers = {"Authorization": f"Bearer {token}"}
        self._http = httpx.Client(base_url=url, headers=headers, timeout=TIMEOUT)

    def get(self, path: str, **query: Any) -> dict[str, Any]:
        return self._ask(
            "GET", path, params={name: value for name, value in query.items() if value is not None}
        )

    def post(self, path: str, **body: Any) -> dict[str, Any]:
        return self._ask("POST", path, json=body)

    def _ask(self, method: str, path: str, **options: Any) -> dict[str, Any]:
        try:
            reply = self._http.request(method, path, **options)
        except httpx.HTTPError as error:
            kind = type(error).__name__
            raise ToolError(f"The site did not answer ({kind}). The request is safe to repeat.") from None
        media_type = reply.headers.get("Content-Type", "").partition(";")[0]
        if media_type == "application/problem+json":
            raise ToolError(reply.json()["detail"])
        if media_type != "application/json" or not reply.is_success:
            # The body is left out, since nothing says who wrote it.
            raise ToolError(
                f"The answer, with status {reply.status_code}, is not the API's. "
                "Check that the site is up, and that RECONCILE_API_URL is the address of api/v1."
            )
        return marked(reply.json())
