from contextvars import Context
from types import SimpleNamespace

import pytest
import requests

from reconcile import Absent, Done, Provider, at_most_once, current_call
from reconcile.db import clock as engine_clock
from reconcile.engine import redo
from tests.cases.conftest import approved, run_out, staff  # noqa: F401
from tests.support import stage_of


def find_charge(call):
    found = call.http.get("/charges", params={"ref": call.reference}).json()["charges"]
    return [Done(provider_ref=charge["id"]) for charge in found] or Absent()


def post(url, **body):
    """A request that Reconcile's own client does not make."""
    reply = requests.post(f"{url}/charges", json={"ref": current_call().reference, **body}, timeout=30)
    reply.raise_for_status()
    return reply.json()


def stage_for(function, key="order-1"):
    return stage_of(function.operation.get(key))


def redo_of(function, key="order-1"):
    return redo.assess_redo(stage_for(function, key), engine_clock.time_now())


@pytest.fixture
def shop(new_account):
    """`shop.protect(...)` is `at_most_once` for a sandbox account, and `shop.post` charges it."""
    account = new_account()
    provider = Provider("cards", account.url, dedupes_for=None, lookup_lag=10, lookup_after=[5, 30])

    def protect(**options):
        return at_most_once(**{"key": "order-{order_id}", "provider": provider, **options})

    return SimpleNamespace(
        account=account,
        provider=provider,
        protect=protect,
        post=lambda **body: post(account.url, **body),
        post_unseen=lambda: Context().run(account.plant, "charges", current_call().reference),
    )
