import pytest
from django.contrib.auth.models import User
from django.test import Client

from reconcile import Done, Operation, Provider
from reconcile.access import roles
from reconcile.models import OperationRecord
from reconcile.search import finding, index
from tests.restores.conftest import command  # noqa: F401

ADDRESS, PHONE, CARD = "Jo.Smith@Example.com", "+44 20 7946 0123", "4000056655665556"
TOKEN = "dG9rZW4tb2YtdGhlLWxpbms"
LINK = f"https://shop.example/exports/download/{TOKEN}/"
THEIR_ID = "re_3NqXk2LkdIwHu7ix0aB9cDeF"


def index_all():
    while index.catch_up():
        pass


def found(text, tenants=None, most=20):
    """Each match's key, field and manner, best first."""
    matches = finding.find(text, OperationRecord.objects.all(), tenants, most).matches
    records = OperationRecord.objects.in_bulk(matches)
    return [(records[pk].key, match.field, match.how) for pk, match in matches.items()]


def reader(*tenants):
    user = roles.give(User.objects.create_user(f"reader-{'-'.join(tenants)}"), "read-only")
    if tenants:
        roles.set_tenants(User.objects.create_superuser(f"root-{user.pk}"), user, list(tenants))
    client = Client()
    client.force_login(user)
    return client


@pytest.fixture
def letter(clock):
    operation = Operation("letter", masked=["to", "url", "card"], amendable=["to"])

    @operation.stage(provider=Provider("post", "http://127.0.0.1:9", dedupes_for=None), recipient="to")
    def send(call):
        details = {"name": call.input["stored_as"]} if "stored_as" in call.input else {}
        return Done(provider_ref=call.input.get("id"), request_id=call.input.get("request"), details=details)

    return operation


@pytest.fixture
def e_42(letter):
    given = {"to": ADDRESS, "url": LINK, "card": CARD, "copy_to": "Books <ledger@firm.example>"}
    given |= {"id": THEIR_ID, "request": "req_Zq81", "stored_as": "acme/March Orders.csv"}
    return letter.run("E-42", given, "acme")
