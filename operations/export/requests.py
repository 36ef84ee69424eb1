"""Asking for an export, and taking in one that other code began."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any

from django.db import transaction
from django.utils.translation import gettext as _

from operations.conf import option
from operations.export import inputs, orders
from operations.export.models import Export
from operations.export.stages import export
from operations.merchants import Merchant
from reconcile import InvalidInput, KeyConflict, LimitExceeded

BULK_FROM_ROWS = 10_000


@transaction.atomic
def request_export(
    merchant: Merchant,
    user: Any,
    filters: Mapping[str, str],
    *,
    key: str,
    base_url: str = "",
    lane: str | None = None,
) -> Export:
    """Repeating it with the same key returns the same export."""
    record, made = _record(merchant, user, filters, key, inputs.new_link())
    if made:
        version = Merchant.objects.values_list("orders_version", flat=True).get(pk=merchant.pk)
        rows = _count_within_cap(merchant, filters, version)
        lane = lane or ("bulk" if rows >= BULK_FROM_ROWS else "interactive")
        export.start(key, inputs.of(record, version, user.email, base_url), merchant.slug, lane=lane)
    return record


@transaction.atomic
def adopt_export(
    merchant: Merchant,
    user: Any,
    filters: Mapping[str, str],
    *,
    key: str,
    input_version: int,
    file: str,
    link: str,
    notice: str,
    started_at: datetime | None = None,
    reason: str = "",
    base_url: str = "",
) -> Export:
    """`file` and `notice` are the original references, and `link` the token in the link that was sent."""
    record, _made = _record(merchant, user, filters, key, link)
    references = {"file": file, "download": link, "notify": notice}
    input = inputs.of(record, input_version, user.email, base_url)
    export.adopt(key, input, references, merchant.slug, started_at=started_at, reason=reason)
    if started_at:
        record.requested_at = started_at
        record.save(update_fields=["requested_at"])
    return record


def _record(
    merchant: Merchant, user: Any, filters: Mapping[str, str], key: str, link: str
) -> tuple[Export, bool]:
    if not user.email:
        sentence = _("The account %(name)s has no email address to send the link to.")
        raise InvalidInput(sentence % {"name": user.get_username()})
    if strange := filters.keys() - {"from", "to", "status"}:
        raise InvalidInput(f"There is no filter {min(strange)!r}. Use from, to and status.")
    defaults = {"user": user, "filters": dict(filters), "link": link}
    record, made = Export.objects.get_or_create(merchant=merchant, key=key, defaults=defaults)
    if (record.user_id, record.filters) != (user.pk, filters):
        raise KeyConflict(_("That form was already used for another export. Send it again for a new one."))
    return record, made


def _count_within_cap(merchant: Merchant, filters: Mapping[str, str], version: int) -> int:
    cap = option("EXPORT_MAX_ROWS")
    rows = orders.matching(merchant.slug, filters, version)[: cap + 1].count()
    if rows > cap:
        message = _("An export may hold at most %(cap)s orders (EXPORT_MAX_ROWS). Choose a shorter period.")
        raise LimitExceeded(message % {"cap": f"{cap:,}"}, "EXPORT_MAX_ROWS")
    return rows
