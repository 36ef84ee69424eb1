"""A host's program, written from the release's manual. It must go on printing `released/program.txt`."""

import io
import json
import tempfile

import django
from django.conf import settings
from django.core.management import call_command
from django.db import transaction

from reconcile import Absent, Done, KeyConflict, Operation, Provider, SubjectInDoubt
from reconcile.money import format_money
from reconcile.providers.json_api import Fields, JsonApi
from reconcile.signals import operation_settled
from reconcile.testing.sandbox import Sandbox


def set_up(folder):
    settings.configure(
        SECRET_KEY="only-for-tests",
        USE_TZ=True,
        DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": f"{folder}/db.sqlite3"}},
        INSTALLED_APPS=[
            "django.contrib.auth",
            "django.contrib.contenttypes",
            "django_q",
            "django_tables2",
            "reconcile",
        ],
        Q_CLUSTER={"timeout": 30, "retry": 60},
        RECONCILE={"ENVIRONMENT": "staging", "THREADS": 4, "LEASE_GRACE": 1},
    )
    django.setup()
    call_command("migrate", verbosity=0)


def declare_sale(cards_url, mail_url):
    cards = JsonApi(
        "cards",
        cards_url,
        dedupes_for=None,
        lookup_lag=30,
        send="POST /charges",
        lookup="/charges?ref={reference}",
        items="charges",
        fields=Fields(reference="ref", done=["delivered"], accepted=["accepted"], failed=["failed"]),
    )
    mailer = Provider("mailer", base_url=mail_url, dedupes_for=None, lookup_lag=30)
    sale = Operation("sale", team="payments", masked=["to"])
    charge = sale.stage(cards.send, name="charge", provider=cards, amount="amount", currency="currency")
    charge.lookup(cards.find)

    @sale.stage(after=charge)
    def book(call):
        return Done(details={"total": format_money(call.input["amount"], call.input["currency"])})

    @sale.stage(provider=mailer, after=book, recipient="to")
    def notify(call):
        message = {"ref": call.reference, "text": f"You paid {call.results['book']['total']}."}
        return Done(provider_ref=call.http.post("/messages", json=message).json()["id"])

    @notify.lookup
    def find_message(call):
        found = call.http.get("/messages", params={"ref": call.reference}).json()["messages"]
        return [Done(provider_ref=message["id"]) for message in found] or Absent()

    @charge.on_change
    def follow(change):
        if change.state in ("unknown", "done"):
            print("The charge of", change.key, "is", change.state)

    @sale.still_wanted
    def not_withdrawn(call):
        return call.key != "withdrawn"

    return sale


def announce(sender, record, **_):
    print("Settled:", sender.name, record.key, record.user_status)


def main(folder, sandbox):
    set_up(folder)
    from reconcile.testing.clock import run_to_rest

    cards, mail, bank = sandbox.account("cards"), sandbox.account("mail"), sandbox.account("bank")
    sale = declare_sale(cards.url, mail.url)
    operation_settled.connect(announce)
    order = {"to": "buyer@example.com", "amount": 1250, "currency": "USD"}

    print(sale.run("plain", order, "acme", wait=30).states())
    cards.script("drop_reply")
    mail.script("drop_reply")
    with transaction.atomic():
        record = sale.start(key="lost-replies", input=order, tenant="acme")
    print(record.user_status, run_to_rest(record).user_status)
    print("The same record:", sale.start("lost-replies", order, "acme").id == record.id)
    try:
        sale.start("lost-replies", {**order, "amount": 1}, "acme")
    except KeyConflict:
        print("Other input is refused.")
    print(run_to_rest(sale.start("withdrawn", order, "acme")).states())
    print("New:", sale.start_many(({"key": key, "input": order} for key in "aab"), batch="spring"))
    sale.cancel_batch("spring")
    print([(effect["ref"], effect["amount"]) for effect in cards.effects()])
    print([(effect["ref"], effect["body"]["text"]) for effect in mail.effects()])

    payout = Operation("payout", subject="seller")

    @payout.stage(provider=Provider("bank", bank.url, dedupes_for=None))
    def pay(call):
        return Done(provider_ref=call.http.post("/payouts", json={"ref": call.reference}).json()["id"])

    bank.script("drop_reply")
    print(run_to_rest(payout.start("p-1", {"seller": "s-1"})).user_status, len(bank.effects()))
    try:
        payout.start("p-2", {"seller": "s-1"})
    except SubjectInDoubt:
        print("The seller has a payout in doubt.")
    call_command("reconcile", "list", "--state", "unknown", "--json", stdout=(out := io.StringIO()))
    print([(each["key"], each["stages"]["pay"]["case"]["reason"]) for each in json.loads(out.getvalue())])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as data, Sandbox(data) as running:
        main(data, running)
