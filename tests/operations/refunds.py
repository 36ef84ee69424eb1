"""What the refund's tests share."""

import runpy
from collections import Counter
from datetime import timedelta
from itertools import count
from types import SimpleNamespace

from operations.refund import stages
from operations.refund.models import LedgerEntry, Payment
from reconcile.core import registry
from reconcile.db import clock
from reconcile.engine import redo
from reconcile.engine.batch import locked_batch
from tests.support import stage_of

_tokens = count()


def new_payment(captured=10_000, currency="EUR", name="pi_1", tenant="acme"):
    return Payment.objects.create(
        provider_ref=name, tenant=tenant, captured=captured, currency=currency, email="buyer@example.com"
    )


def asked(payment, amount):
    return {
        "payment": payment.provider_ref,
        "amount": amount,
        "currency": payment.currency,
        "email": payment.email,
    }


def totals(payment):
    """Held and settled, once the ledger is seen to sum to zero and to agree with them."""
    payment.refresh_from_db()
    sums = Counter()
    for entry in LedgerEntry.objects.filter(refund__payment=payment):
        sums[entry.account] += entry.amount
    assert sums["refunds"] == -sums["provider"] == payment.settled
    return payment.held, payment.settled


def approve_redo(record, name="pay"):
    with locked_batch() as batch:
        (stage,) = batch.lock_stages([stage_of(record, name).id])
        risk = redo.assess_redo(stage, batch.time).risk
        expires = clock.now() + timedelta(hours=1)
        grant = {"revision": stage.revision, "risk": risk, "token": f"grant-{next(_tokens)}"}
        assert redo.grant_redo(batch, stage, expires_at=expires, actor="approver", **grant) == ""


def look_again(record, name="pay"):
    assert redo.look_up_now([stage_of(record, name).id]) == 1


def declare_again():
    """The refund as a process that started under the present settings would have it."""
    del registry.providers["payments"], registry.operations["refund", 1]
    return SimpleNamespace(**runpy.run_path(stages.__file__))
