"""Whose credentials a call carries, and where it goes."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any, TypeVar

from reconcile.core.identity import MAX_TEXT, digest_of
from reconcile.errors import DefinitionError
from reconcile.outcomes import Outcome

Reported = TypeVar("Reported", bound=Outcome)

_UNKNOWN = "?"  # It begins the id that a stage has until its tenant's account is known.
_ADDRESS = re.compile(r"https?://[^/\s?#]\S*")


@dataclass(frozen=True, repr=False, eq=False)
class Account:
    """One account at a provider. Only its `id` is ever stored."""

    id: str
    _: KW_ONLY
    headers: Mapping[str, str] = field(default_factory=dict)
    auth: Any = None
    base_url: str = ""
    webhook: Any = None
    live: bool | None = None
    secrets: Iterable[str] = ()  # To redact, beside those that the other fields are seen to hold.
    options: Mapping[str, Any] = field(default_factory=dict)  # For your stages or an adapter to read.

    def __post_init__(self) -> None:
        """No value is quoted, since it may be a secret."""
        if self.id is None or isinstance(self.id, bool | float | bytes):
            raise DefinitionError("An account's id is text or a whole number.")
        name = str(self.id)
        if len(name) > MAX_TEXT or not name.isprintable() or name.startswith(_UNKNOWN):
            raise DefinitionError(
                f'An account\'s id is up to {MAX_TEXT} printable characters, and does not begin with "?".'
            )
        if self.base_url and not _ADDRESS.fullmatch(str(self.base_url)):
            raise DefinitionError("An account's base_url must begin with http:// or https:// and a host.")
        headers = dict(self.headers or {})
        if not all(isinstance(value, str | bytes) for value in headers.values()):
            raise DefinitionError("Each of an account's headers must be text. Is its key missing?")
        if not isinstance(self.live, bool | None):
            raise DefinitionError("An account's live is True, False or None.")
        secrets = [self.secrets] if isinstance(self.secrets, str) else self.secrets
        tidied = {"id": name, "headers": headers, "base_url": self.base_url or "", "secrets": tuple(secrets)}
        for attribute, value in (tidied | {"options": self.options or {}}).items():
            object.__setattr__(self, attribute, value)

    def __repr__(self) -> str:
        return f"<Account {self.id}>"

    def in_its_mode(self, outcome: Reported) -> Reported:
        """The engine cannot ask whether the account is live, so the mode is compared here instead."""
        if outcome.live is None or self.live is None:
            return outcome
        other = f"{self.id} ({'live' if outcome.live else 'test'})"
        return replace(outcome, live=None, account=outcome.account if outcome.live == self.live else other)


def unknown_id(tenant: str) -> str:
    """It differs by tenant, so that one with no account holds up no other. Alerts may carry it outside."""
    return _UNKNOWN + digest_of(tenant)[:12]


def is_unknown(account_id: str) -> bool:
    return account_id.startswith(_UNKNOWN)


def key_of(provider: str, account_id: str | None) -> str:
    """What limits and pauses go by. None stands for the provider as a whole."""
    return provider if account_id is None else f"{provider}/{account_id}"
