import os
import re
from argparse import ArgumentParser, Namespace
from importlib.util import find_spec

from django.core.management.base import CommandError, OutputWrapper


def add_arguments(parser: ArgumentParser) -> None:
    parser.epilog = (
        "It speaks on standard input and output. RECONCILE_API_URL is the address of your site's api/v1, "
        "and RECONCILE_API_TOKEN is a token with the scopes read and draft. "
        "Without them it offers only the code review."
    )


def run(options: Namespace, out: OutputWrapper) -> None:
    if not find_spec("mcp"):
        raise CommandError("This needs the mcp extra. Run: pip install 'reconcile-console[mcp]'")
    from reconcile.mcp import server
    from reconcile.mcp.api_client import ApiClient

    site = _site()
    server.build(ApiClient(*site) if site else None).run()


def _site() -> tuple[str, str] | None:
    url, token = (os.environ.get(f"RECONCILE_API_{name}", "").strip() for name in ("URL", "TOKEN"))
    if not url and not token:
        return None
    # A name and password in the address would replace the token.
    if not re.fullmatch(r"https?://([\w.-]+|\[[\da-f:]+\])(:\d+)?(/[^\s?#]*)?/api/v1/?", url):
        raise CommandError("Set RECONCILE_API_URL to an address such as https://ops.example/api/v1.")
    if not re.fullmatch(r"[\w-]+", token, re.ASCII):
        raise CommandError("Set RECONCILE_API_TOKEN to a secret from `reconcile token create`.")
    return url, token
