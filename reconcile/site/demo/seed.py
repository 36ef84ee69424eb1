"""The demo's people, orders and first operations. The cases come from running those."""

import random
import secrets
from collections.abc import Iterator
from datetime import timedelta
from typing import Any

from django.contrib.auth.models import User
from django.db import transaction
from django.urls import reverse
from django.utils import timezone
from django.utils.translation import gettext_noop

from operations.export import files, orders
from operations.export.models import Order
from operations.export.requests import adopt_export
from operations.export.stages import export
from operations.fulfilment import demo as fulfilments
from operations.merchants import Merchant
from operations.refund import demo as refunds
from reconcile import conf
from reconcile.access import roles
from reconcile.cases import teams
from reconcile.core import registry
from reconcile.models import Stage
from reconcile.site.conf import settings
from reconcile.site.demo.faults import MERCHANT, OTHER_MERCHANT, account, start_export

PEOPLE = {
    "operator": ["operator"],
    "approver": ["approver"],
    "on-call": ["on-call"],
    "merchant": [],
    "admin": ["administrator"],
}
BY_HAND = "made-in-the-dashboard"  # A refund that only the statement will show.
EXPORTS = {"E-43": "killed", "E-44": "wrong_file", "E-45": "exhausted", "E-46": "reply_lost"}


@transaction.atomic
def people() -> dict[str, str]:
    """Makes the users, teams and merchants if need be. Returns each user's new password."""
    passwords, users = {name: secrets.token_hex(8) for name in PEOPLE}, {}
    for name, held in PEOPLE.items():
        user, made = User.objects.get_or_create(username=name, defaults={"email": f"{name}@example.com"})
        user.set_password(passwords[name])
        user.is_active = True
        user.save()
        if made:
            roles.give(user, *held)
        users[name] = user
    if not Merchant.objects.exists():
        declared = {operation.team for operation in registry.definitions() if operation.team}
        for team in sorted({*declared, conf.cases().default_team}):
            teams.set_up(team, on_call=users["on-call"], members=[users["operator"], users["on-call"]])
        for slug, size in ((MERCHANT, 240), (OTHER_MERCHANT, 180)):
            orders.save(Merchant.objects.create(slug=slug, name=slug.title()), _orders(slug, size))
        Merchant.objects.get(slug=MERCHANT).members.add(users["merchant"])
    return passwords


def _orders(merchant: str, size: int) -> Iterator[dict[str, Any]]:
    chance, now = random.Random(merchant), timezone.now().replace(microsecond=0)
    for number in range(size):
        yield {
            "number": 1001 + number,
            "placed_at": now - timedelta(hours=5 * (size - number)),
            "status": chance.choices(Order.Status.values, (3, 6, 1))[0],
            "customer": f"{merchant}-customer-{chance.randint(1, 90)}@example.com",
            "amount": chance.randint(500, 25_000),
            "currency": "EUR",
        }


def work() -> None:
    """Each part is skipped once done, so a start that was cut short is finished by the next."""
    if not export.get("E-42", MERCHANT):
        _adopt_e_42()
    for key, fault in EXPORTS.items():
        start_export(key, fault)
    payments = account("payments")
    refunds.seed(payments, account("mail"), MERCHANT)
    fulfilments.seed(account("cards"), account("carrier"), MERCHANT)
    if not payments.effects(BY_HAND):
        payments.plant("refunds", BY_HAND, amount=1500, currency="EUR")


def _adopt_e_42() -> None:
    """Older code ran it as attempt J-42, which stored F-42, handed over N-42 and then timed out."""
    merchant, user = Merchant.objects.get(slug=MERCHANT), User.objects.get(username="merchant")
    began, filters, link = timezone.now() - timedelta(hours=2), {"status": "shipped"}, "L-42"
    files.Content(MERCHANT, filters, merchant.orders_version).store_as(files.name_of(MERCHANT, "F-42"))
    if not account("mail").effects("J-42"):
        text = f"Download your orders at {settings.DEMO['url']}{reverse('operations:download', args=[link])}"
        account("mail").plant(
            "messages", "J-42", id="N-42", status="accepted", at=began.timestamp(), to=user.email, text=text
        )
    adopt_export(
        merchant,
        user,
        filters,
        key="E-42",
        input_version=merchant.orders_version,
        file="F-42",
        link=link,
        notice="J-42",
        started_at=began,
        reason=gettext_noop("Attempt J-42 timed out."),
    )


def first_cases_are_open() -> bool:
    """Also true if they were opened in an earlier run, and have been closed since."""
    troubled = Stage.objects.filter(operation__key__in=["E-42", "E-44", "E-45"], troubled=True)
    verified = Stage.objects.filter(operation__key="E-42", name="file").exclude(state="unknown")
    return troubled.count() >= 5 and verified.exists()
