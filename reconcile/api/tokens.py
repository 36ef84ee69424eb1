"""Making, revoking and recognising API tokens."""

import hashlib
import secrets
from collections.abc import Collection
from datetime import timedelta
from typing import Any

from django.db import IntegrityError, transaction

from reconcile.access import audit_trail
from reconcile.core.definitions.names import checked_name
from reconcile.core.identity import checked_text
from reconcile.db import clock
from reconcile.errors import InvalidInput
from reconcile.models.api import Token

PREFIX = "rct_"
NOTE_USE_EVERY = timedelta(minutes=1)


def _digest(secret: str) -> str:
    # 256 random bits cannot be guessed, so a slow hash would only slow every request.
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


def create(
    name: str,
    *,
    scopes: Collection[str],
    operations: Collection[str] | None,
    tenants: Collection[str] | None = None,
    owner: Any = None,
    lasts: timedelta | None = None,
) -> tuple[Token, str]:
    """Returns the token and its secret, which is not stored and cannot be shown again."""
    if not scopes or set(scopes) - set(Token.Scope.values):
        raise InvalidInput(f"A token has one or more of these scopes: {', '.join(Token.Scope.values)}.")
    for scope in (Token.Scope.CASES, Token.Scope.DRAFT):
        if scope in scopes and owner is None:
            raise InvalidInput(
                f"A token with the scope {scope} needs an owner, who answers for what it does."
            )
    secret, now = PREFIX + secrets.token_urlsafe(32), clock.now()
    try:
        with transaction.atomic():
            token = Token.objects.create(
                name=checked_name(name, "A token"),
                digest=_digest(secret),
                hint=secret[: len(PREFIX) + 4],
                scopes=sorted(set(scopes)),
                operations=None if operations is None else sorted(set(operations)),
                tenants=None
                if tenants is None
                else sorted({checked_text(name, "tenant") for name in tenants}),
                owner=owner,
                created_at=now,
                expires_at=now + lasts if lasts else None,
            )
    except IntegrityError:
        raise InvalidInput(f"There is a token named {name!r}. Revoke it, or choose another name.") from None
    owner_pk = str(owner.pk) if owner else ""  # A name in the details could never be erased.
    audit_trail.record(
        audit_trail.COMMAND_LINE, "create_token", target=name, scopes=token.scopes, owner_pk=owner_pk
    )
    return token, secret


def revoke(name: str) -> None:
    if not Token.objects.filter(name=name, revoked_at=None).update(revoked_at=clock.now()):
        raise InvalidInput(f"There is no token named {name!r} to revoke.")
    audit_trail.record(audit_trail.COMMAND_LINE, "revoke_token", target=name)


def recognise(secret: str) -> Token | None:
    """The token is read afresh for each request, so that revoking takes effect at once."""
    if not secret.startswith(PREFIX):
        return None
    token, now = Token.objects.filter(digest=_digest(secret), revoked_at=None).first(), clock.now()
    if token is None or (token.expires_at and token.expires_at <= now):
        return None
    if token.used_at is None or now - token.used_at > NOTE_USE_EVERY:
        Token.objects.filter(id=token.id).update(used_at=now)
    return token
