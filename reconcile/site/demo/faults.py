"""The faults that an export can be started with. Each is set up at the provider or in storage."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from django.contrib.auth.models import User
from django.db import transaction
from django.utils.translation import gettext_lazy as _

from operations.export import files
from operations.export.models import Export
from operations.export.requests import request_export
from operations.export.stages import export
from operations.merchants import Merchant
from operations.providers import mail
from reconcile.models import OperationRecord, Stage
from reconcile.site.conf import settings
from reconcile.site.demo import storage
from reconcile.testing.sandbox import Account

MERCHANT, OTHER_MERCHANT = "acme", "globex"

Strike = Callable[[Export, str], None]  # Given the export and the name that its file will have.


def account(name: str) -> Account:
    return Account(f"{settings.DEMO['sandbox']}/{name}")


def effects_of(stage: Stage, ledger: list[dict[str, Any]]) -> int:
    """Under its earlier references too, since a redo may take a new one."""
    references = {stage.reference, *stage.aliases.values_list("reference", flat=True)}
    return sum(effect["ref"] in references for effect in ledger)


def _at_mail(fault: str, **options: Any) -> Strike:
    return lambda record, name: account("mail").script(fault, match=record.link, **options)


def _in_storage(fault: str) -> Strike:
    return lambda record, name: storage.plant(name, fault)


def _wrong_file(record: Export, name: str) -> None:
    other = Merchant.objects.get(slug=OTHER_MERCHANT)
    files.Content(other.slug, {}, other.orders_version).store_as(name)


@dataclass(frozen=True)
class Fault:
    label: Any
    strike: Strike | None = None
    lane: str = "interactive"


FAULTS = {
    "reply_lost": Fault(_("The mail provider’s reply is lost"), _at_mail("drop_reply")),
    "timeout": Fault(_("The mail provider answers too late"), _at_mail("slow", seconds=5)),
    "request_lost": Fault(_("The notice is lost on its way"), _at_mail("drop_request")),
    "exhausted": Fault(
        _("Every attempt to send gets a 429"),
        _at_mail("rate_limit", times=mail.attempts, retry_after="0.2"),
    ),
    # In a lane of its own, so that the kill takes no other export with it.
    "killed": Fault(_("The worker is killed after storing the file"), _in_storage("kill"), "bulk"),
    "wrong_file": Fault(_("The file holds another merchant’s rows"), _wrong_file),
    "disk_full": Fault(_("The disk is full for a moment"), _in_storage("full")),
    "none": Fault(_("No fault")),
}


@transaction.atomic
def start_export(key: str, fault: str) -> OperationRecord:
    """The fault is in place before the commit lets a worker see the export."""
    if existing := export.get(key, MERCHANT):
        return existing
    chosen = FAULTS[fault]
    merchant, user = Merchant.objects.get(slug=MERCHANT), User.objects.get(username="merchant")
    made = request_export(merchant, user, {}, key=key, lane=chosen.lane)
    record = export.records().get(key=key, tenant=MERCHANT)
    if chosen.strike:
        chosen.strike(made, files.name_of(MERCHANT, record.stages.get(name="file").reference))
    return record
