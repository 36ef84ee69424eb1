import json
import sys
from argparse import ArgumentParser, Namespace
from datetime import datetime, timedelta
from typing import Any

from django.core.management.base import CommandError, OutputWrapper

from reconcile.api import tokens
from reconcile.db import clock
from reconcile.models.api import Token
from reconcile.remote import declarations
from reconcile.retention import people

MAX_DAYS = 36_500


def add_arguments(parser: ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", required=True)
    create = actions.add_parser("create", help="make a token, and print its secret this once")
    create.add_argument("name")
    scopes = "; ".join(f"{value}: {label}" for value, label in Token.Scope.choices)
    create.add_argument(
        "--scope", action="extend", nargs="+", required=True, choices=Token.Scope.values, help=scopes
    )
    reach = create.add_mutually_exclusive_group(required=True)
    reach.add_argument("--operation", action="extend", nargs="+", metavar="NAME")
    reach.add_argument("--all-operations", action="store_true")
    create.add_argument("--tenant", action="extend", nargs="+", help="only these tenants (default: all)")
    create.add_argument("--owner", metavar="USERNAME", help="the person for whom it acts on cases and drafts")
    create.add_argument("--days", type=int, metavar="N", help="expire after this long (default: never)")
    listing = actions.add_parser("list", help="show every token, never its secret")
    listing.add_argument("--json", action="store_true")
    actions.add_parser("revoke", help="refuse a token from its next request on").add_argument("name")


def run(options: Namespace, out: OutputWrapper) -> None:
    if options.action == "create":
        _create(options, out)
    elif options.action == "revoke":
        tokens.revoke(options.name)
        out.write(f"Revoked {options.name}. Another token can report on the claims that it holds.")
    else:
        found = [_described(token) for token in Token.objects.select_related("owner").order_by("id")]
        lines = "\n".join(map(_as_text, found)) or "There are no tokens."
        out.write(json.dumps(found, default=datetime.isoformat, indent=2) if options.json else lines)


def _create(options: Namespace, out: OutputWrapper) -> None:
    declared = declarations.host_operations()
    if unknown := [name for name in options.operation or () if name not in declared]:
        names = ", ".join(declared) or "none"
        raise CommandError(f"No operation is named {unknown[0]!r}. Declared: {names}.")
    if options.days is not None and not 1 <= options.days <= MAX_DAYS:
        raise CommandError(f"--days must be from 1 to {MAX_DAYS:,}.")
    token, secret = tokens.create(
        options.name,
        scopes=options.scope,
        operations=options.operation,
        tenants=options.tenant,
        owner=people.find_user(options.owner) if options.owner else None,
        lasts=timedelta(days=options.days) if options.days else None,
    )
    out.write(secret)  # Alone on stdout, for a script to capture.
    sys.stderr.write(f"{_as_text(_described(token))}\nStore the secret now. It cannot be shown again.\n")


def _described(token: Token) -> dict[str, Any]:
    expired = token.expires_at and token.expires_at <= clock.now()
    plain = ("name", "hint", "scopes", "operations", "tenants", "created_at", "expires_at", "used_at")
    return {
        **{name: getattr(token, name) for name in plain},
        "state": "revoked" if token.revoked_at else "expired" if expired else "active",
        "owner": token.owner.get_username() if token.owner else None,
    }


def _as_text(token: dict[str, Any]) -> str:
    parts = [f"{token['name']} ({token['hint']}...)", token["state"]]
    parts += [
        f"{name}: {'all' if token[name] is None else ', '.join(token[name])}"
        for name in ("scopes", "operations", "tenants")
    ]
    if token["owner"]:
        parts.append(f"owner: {token['owner']}")
    for label, moment in (("expires", token["expires_at"]), ("last used", token["used_at"])):
        parts.append(f"{label}: {f'{moment:%Y-%m-%d %H:%M %Z}' if moment else 'never'}")
    return "  ".join(parts)
