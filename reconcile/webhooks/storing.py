"""Keeping events durably, once each."""

import hashlib
from dataclasses import asdict, fields
from typing import Any

from reconcile.core import reasons, registry
from reconcile.core.definitions import Account
from reconcile.core.identity import digest_of
from reconcile.core.reasons import _
from reconcile.core.redaction import describe_error, scrub, scrub_json, seal
from reconcile.db import clock
from reconcile.engine import wake
from reconcile.models.webhooks import WebhookEvent
from reconcile.outcomes import Accepted, Done, Mismatch, Outcome, Rejected, Unknown
from reconcile.providers.events import Event, Trouble

Status = WebhookEvent.Status

_NO_TENANT = "\n"
# A callback cannot prove that something did not happen.
_KINDS: dict[str, type[Outcome]] = {cls.kind: cls for cls in (Done, Accepted, Rejected, Mismatch, Unknown)}


def store(provider: str, events: list[Event], account: Account | None = None) -> None:
    """`account` is the one whose secret verified them, unless that was the provider's own."""
    now, rows = clock.now(), []
    for event in events:
        outcome = event.outcome
        if outcome and outcome.kind not in _KINDS:
            reason = _("A webhook cannot prove that it did not happen.")
            outcome = Unknown(reason, provider_ref=outcome.provider_ref)
        if outcome and account:
            outcome = account.in_its_mode(outcome)
        only = account.id if account else _default_account(provider, outcome)
        rows.append(
            WebhookEvent(
                provider=provider,
                account=only,
                event_id=_short(f"{digest_of(account.id)[:12]} {event.id}" if account else event.id),
                type=_short(event.type),
                reference=_as_on_a_stage(event.reference),
                provider_ref=_as_on_a_stage(outcome and outcome.provider_ref),
                outcome=_dump(outcome, event.trouble, bool(account)) if outcome else {},
                status=Status.PENDING if outcome else Status.IGNORED,
                received_at=now,
                retry_at=now if outcome else None,
            )
        )
    WebhookEvent.objects.bulk_create(rows, ignore_conflicts=True)
    if any(row.retry_at for row in rows):
        wake.sweep()


def _default_account(name: str, outcome: Outcome | None) -> str | None:
    """The provider's own secret vouches for the account or tenant that an event names, and for no other."""
    provider = registry.providers.get(name)
    if provider is None or provider.accounts is None or outcome is None:
        return None
    if outcome.account is not None:
        return _short(outcome.account)
    return provider.account if outcome.tenant is None else None


def store_unreadable(provider: str, body: bytes, error: Exception) -> None:
    note, code = reasons.dump(_("It could not be read: %(error)s", error=describe_error(error)), limit=200)
    row = WebhookEvent(
        provider=provider,
        event_id=_unreadable_id(body),
        status=Status.UNMATCHED,
        note=note,
        note_code=code,
        received_at=clock.now(),
    )
    WebhookEvent.objects.bulk_create([row], ignore_conflicts=True)


def forget_unreadable(provider: str, body: bytes) -> None:
    """The provider has offered it again, and this time it was read."""
    WebhookEvent.objects.filter(provider=provider, event_id=_unreadable_id(body)).delete()


def _unreadable_id(body: bytes) -> str:
    return f"unreadable-{hashlib.sha256(body).hexdigest()[:32]}"


def _short(value: object) -> str:
    """A long value ends in its hash, so that two ids which begin alike stay different."""
    text = scrub(str(value or ""))
    return text if len(text) <= 200 else text[:135] + hashlib.sha256(text.encode()).hexdigest()


def _as_on_a_stage(name: object) -> str:
    """Sealed and cut as a stage stores it, because otherwise the two would not match."""
    return "" if name is None else seal(str(name))[:200]


def _dump(outcome: Outcome, trouble: Trouble | None, of_an_account: bool) -> dict[str, Any]:
    values = {part.name: getattr(outcome, part.name) for part in fields(outcome) if part.name != "after"}
    values |= {"trouble": asdict(trouble)} if trouble else {}
    if of_an_account:  # The first release reads no account, so it must take this for another tenant's.
        values |= {"tenant": _NO_TENANT, "its_tenant": outcome.tenant}
    stored = scrub_json({"kind": outcome.kind, **values}, hide=seal)
    if isinstance(reason := values.get("reason"), reasons.Reason):
        stored["reason_code"] = reasons.dump(reason, seal)[1]
    return stored


def trouble_of(row: WebhookEvent) -> Trouble | None:
    return Trouble(**row.outcome["trouble"]) if "trouble" in row.outcome else None


def outcome_of(row: WebhookEvent) -> Outcome | None:
    """None once the event's content has been erased."""
    kind = _KINDS.get(row.outcome.get("kind", ""))
    if kind is None:
        return None
    values = {part.name: row.outcome[part.name] for part in fields(kind) if part.name in row.outcome}
    if "its_tenant" in row.outcome:
        values["tenant"] = row.outcome["its_tenant"]
    if "reason_code" in row.outcome:
        values["reason"] = reasons.load(values["reason"], row.outcome["reason_code"])
    return kind(**values)
