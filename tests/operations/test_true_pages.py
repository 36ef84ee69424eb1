"""What a merchant reads agrees with the books and with the provider."""

from django.urls import reverse

from operations.providers import mail
from operations.refund.stages import payments, refund
from reconcile.engine import claims, results
from reconcile.engine.capacity import pauses
from reconcile.worker import perform
from tests.console.reading import text_of
from tests.operations.refunds import new_payment
from tests.operations.shops import Shop as Merchant
from tests.operations.test_campaign import post
from tests.support import stage_of


def test_a_refusal_gives_the_hold_that_the_page_does(connect, clock):
    connect(payments, "neither")
    client, path = Merchant().client, reverse("operations:payment", args=[new_payment().pk])
    client.post(path, {"key": "R-1", "amount": "25"})
    for name in ("hold", "pay"):
        results.report(perform.perform(claims.claim_stage(stage_of(refund.records().get(), name).id)))
    page = text_of(client.post(path, {"key": "R-2", "amount": "90"}))
    assert "Refunded €25.00 On hold €0.00" in page
    assert "€0.00 is on hold" in page


def test_someone_whose_notice_was_refused_cannot_get_it_twice(connect, clock):
    account, merchant = connect(mail), Merchant()
    account.script("reject")
    post(merchant, "a@example.com")
    clock.settle(within=600)
    assert not account.effects()
    assert post(merchant, "a@example.com", key="C-2").status_code == 302


def test_an_email_that_was_never_sent_is_not_being_confirmed(connect, clock):
    account, merchant = connect(mail), Merchant()
    pauses.pause("provider", "mail")
    record = merchant.ask()
    clock.settle(within=600)
    assert (record.states()["notify"], account.effects()) == ("ready", [])
    assert "The email about it is waiting to be sent" in merchant.page()
