"""Merchants with orders, and ways to see what the export has left behind."""

import csv
import io
from datetime import UTC, datetime, timedelta
from pathlib import Path

from django.conf import settings
from django.contrib.auth.models import User
from django.test import Client
from django.urls import reverse

from operations.export import orders
from operations.export.requests import request_export
from operations.export.stages import export
from operations.merchants import Merchant
from reconcile.access import roles
from reconcile.engine import redo
from reconcile.proposals import approvals, proposing


def order(number, **fields):
    return {
        "number": number,
        "placed_at": datetime(2026, 3, 1, 12, tzinfo=UTC) + timedelta(days=number % 28 - 1),
        "status": "paid" if number % 3 else "refunded",
        "customer": f"buyer-{number}@example.com",
        "amount": 1000 + number,
        "currency": "EUR",
        **fields,
    }


class Shop:
    def __init__(self, slug="acme", size=12):
        self.merchant = Merchant.objects.create(slug=slug, name=slug.title())
        self.user = self.member(f"{slug}-user")
        orders.save(self.merchant, map(order, range(1, size + 1)))
        self.client = client_of(self.user)

    def member(self, name):
        user = User.objects.create_user(name, f"{name}@example.com")
        self.merchant.members.add(user)
        return user

    def ask(self, key="E-1", **filters):
        """Returns the operation's record."""
        request_export(self.merchant, self.user, filters, key=key, base_url="http://testserver")
        return export.get(key, self.merchant.slug)

    def link(self, key="E-1"):
        return reverse("operations:download", args=[self.merchant.exports.get(key=key).link])

    def download(self, key="E-1"):
        reply = self.client.get(self.link(key))
        assert reply.status_code == 200
        return b"".join(reply.streaming_content)

    def page(self):
        return self.client.get(reverse("operations:exports")).text


def client_of(user):
    client = Client()
    client.force_login(user)
    return client


def rows_of(content):
    return list(csv.DictReader(io.StringIO(content.decode("utf-8-sig"), newline="")))


def stored(pattern="*.csv", under=None):
    return sorted(path for path in Path(under or settings.MEDIA_ROOT).rglob(pattern) if path.is_file())


def look_again(record):
    redo.look_up_now(record.stages.values_list("id", flat=True))


def approve_redo(stages):
    """Proposed by an operator and approved by someone else."""
    people = {role: User.objects.get_or_create(username=role)[0] for role in ("operator", "approver")}
    for role, user in people.items():
        roles.give(user, role)
    return approvals.approve(people["approver"], proposing.propose(people["operator"], stages))
