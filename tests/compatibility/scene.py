"""Fills a database with work in every condition. It runs on the release, and uses its internals."""

import io
import json
import socket
import sys
import tempfile
from datetime import UTC, datetime
from pathlib import Path

import django
from django.conf import settings
from django.core.management import call_command
from django.db import connection
from django.test import Client
from standardwebhooks import Webhook

from reconcile import Operation
from reconcile.testing.sandbox import Sandbox
from tests.compatibility import shop as declarations

MAIL = {"to": "buyer@example.com", "text": "Grüße, 订单 'A'"}
MONEY = {"to": "seller@example.com", "amount": 1250, "currency": "EUR"}


def command(*arguments):
    out = io.StringIO()
    call_command("reconcile", *map(str, arguments), stdout=out)
    return out.getvalue()


def build(accounts, clock):
    from django.contrib.auth.models import User

    from operations.refund.models import Payment
    from operations.refund.stages import refund
    from reconcile import registry
    from reconcile.cases import approvals, controls, findings, notes, proposals, roles, teams, triage
    from reconcile.engine import claims, perform, presence
    from reconcile.models import OperationRecord
    from reconcile.statements import desk
    from reconcile.statements.stages import Scope
    from reconcile.upkeep import erasure

    shop = declarations.declare(accounts)
    mailer, bank, wallet, payments = (accounts[name] for name in ("mailer", "bank", "wallet", "payments"))
    operator, approver, on_call = (
        roles.give(User.objects.create_user(role), role) for role in ("operator", "approver", "on-call")
    )
    teams.set_up("shop", on_call=on_call, members=[operator])

    def settle():
        presence.beat("interactive", swept=True, alive_for=300)
        clock.settle(within=200)

    def start(operation, key, **options):
        given = MAIL if operation in (shop.receipt, shop.letter, shop.mirrored) else MONEY
        return operation.start(key, given, "acme", **options)

    def run(operation, key, account=None, fault=None, **options):
        if fault:
            account.script(fault, times=None, **options)
        record = start(operation, key)
        settle()
        if fault:
            account.clear_script()
        return record

    def reference(record):
        return record.stages.get().reference

    def deliver(message):
        body, now, name = json.dumps({"type": "message", "data": message}), datetime.now(UTC), message["id"]
        headers = {
            "webhook-id": name,
            "webhook-timestamp": str(int(now.timestamp())),
            "webhook-signature": Webhook(declarations.SECRET).sign(name, now, body),
        }
        reply = Client().post("/ops/webhooks/mailer", body, "application/json", headers=headers)
        assert reply.status_code == 200

    def change(record, status):
        return mailer.set_status(mailer.effects(reference(record))[0]["id"], status)

    def propose(record, *arguments, **options):
        return proposals.propose(operator, record.stages.exclude(concern=""), *arguments, **options)

    def approve(proposal):
        return approvals.approve(approver, proposal, acknowledgement="may duplicate")

    def statement_of(record):
        header, *lines = bank.statement().splitlines(keepends=True)
        text = header + "".join(line for line in lines if reference(record) in line)
        return desk.receive(operator, f"{record.key}.csv", [text.encode()], Scope("bank", tenant="acme"))

    # A restore puts all open work in doubt, so it comes first.
    run(shop.receipt, "done")
    backed_up = start(shop.payout, "restored").created_at.isoformat()
    mailer.plant("messages", reference(start(shop.receipt, "restored-and-found")), status="delivered")
    command("restore", "declare", "--actor", "operator")
    command("restore", "confirm", "--backup-time", backed_up, "--look-first-hours", 0, "--actor", "operator")
    settle()
    clock.sleep(1)

    run(shop.order, "done")
    run(shop.order, "half-done", mailer, "reject")
    run(shop.order, "first-refused", wallet, "reject")
    run(shop.receipt, "reply-lost", mailer, "drop_reply")
    run(shop.receipt, "missing", mailer, "drop_request")
    run(shop.receipt, "exhausted", mailer, "rate_limit", retry_after="0")
    rejected = run(shop.receipt, "rejected", mailer, "reject")
    unknown = run(shop.payout, "unknown", bank, "drop_reply")
    run(shop.payout, "errored", bank, "fail_after_commit")

    bank.configure(deliver_after=None)
    run(shop.payout, "overdue")
    bank.configure(deliver_after=0)

    for key in ("reversed", "redone"):
        deliver(change(run(shop.receipt, key), "failed"))
    deliver({**mailer.plant("messages", "not-ours", status="delivered")})
    settle()
    approve(propose(shop.receipt.get("redone", "acme"), reason="The mailbox was full."))
    settle()

    mailer.plant("messages", reference(run(shop.receipt, "duplicate")), status="delivered")
    shop.receipt.look_up("duplicate", "acme")
    run(shop.receipt, "contradiction")
    mailer.configure(lookup_lag=3600)
    shop.receipt.look_up("contradiction", "acme")
    settle()
    mailer.configure(lookup_lag=0)

    wallet.plant("messages", "old-1", status="delivered", amount=1250, currency="EUR")
    wallet.plant("messages", "old-2", status="delivered", amount=9999, currency="EUR")
    for key, theirs in (
        ("adopted-and-found", "old-1"),
        ("mismatch", "old-2"),
        ("adopted-and-absent", "old-3"),
    ):
        shop.credit.adopt(key, MONEY, {"send": theirs}, "acme")
    shop.credit.adopt("adopted-without-reference", MONEY, {}, "acme")

    shop.fax.account = "old"
    start(shop.letter, "account-changed")
    shop.fax.account = "new"
    shop.mirror_is_down = True
    start(shop.mirrored, "hook-failed")
    with registry.scratch():
        retired = Operation("retired", "shop")
        retired.stage(lambda call: None, name="send")
        retired.start("no-worker", {}, "acme")
    start(shop.receipt, "cancelled")
    shop.receipt.cancel("cancelled", "acme", actor="operator", reason="The order was withdrawn.")
    start(shop.order, "paused", batch="winter")
    controls.pause(operator, "batch", "order/winter", "Prices are being checked.")
    controls.pause(operator, "provider", "fax", "The line is down.")
    settle()

    ruled = run(shop.payout, "recorded-by-hand", bank, "drop_reply")
    approve(propose(ruled, "record", {"outcome": "done"}, reason="It is on the bank's own page."))
    statement = statement_of(run(shop.payout, "on-a-statement", bank, "drop_reply"))
    approve(desk.apply(operator, statement, statement.digest))
    statement_of(run(shop.payout, "on-a-preview", bank, "drop_reply"))
    propose(run(shop.receipt, "proposed", mailer, "drop_request"), reason="The buyer asked again.")

    notes.add(operator, unknown, "The bank will call back.")
    triage.close(operator, rejected.stages.get().cases.get(), "The address does not exist.")
    findings.open_one(findings.Finding("row-17", "only_at_provider", "We never made this.", "acme", "shop"))
    for key, remove in (("erased", erasure.erase), ("purged", erasure.purge)):
        assert remove(OperationRecord.objects.all(), [run(shop.receipt, key).id]) == 1

    def refund_of(key, fault=None):
        Payment.objects.create(provider_ref=key, tenant="acme", captured=5000, currency="EUR")
        if fault:
            payments.script(fault)
        asked = {"payment": key, "amount": 1250, "currency": "EUR", "email": "buyer@example.com"}
        return refund.start(key, asked, "acme")

    for key, fault in (("done", None), ("refused", "reject"), ("missing", "drop_request")):
        refund_of(key, fault)
        settle()
    granted = [
        run(shop.receipt, "granted", mailer, "drop_request"),
        run(shop.payout, "granted", bank, "drop_request"),
    ]

    # What follows is under way when the release stops, so nothing is settled after it.
    mailer.configure(deliver_after=None)
    payments.configure(deliver_after=None)
    accepted = [start(shop.receipt, key) for key in ("accepted", "webhook-unread")]
    refund_of("accepted")
    clock.settle(within=0)
    for record in granted:
        approve(propose(record))
    mailer.configure(deliver_after=0)
    deliver(change(accepted[1], "delivered"))
    for operation in (shop.receipt, shop.payout, shop.charge, shop.credit):
        perform.perform(claims.claim_stage(start(operation, "sending").stages.get().id))
    claims.claim_stage(start(shop.receipt, "marked-but-not-sent").stages.get().id)
    start(shop.order, "ready")


def describe(accounts, clock):
    from operations.refund.models import Payment
    from reconcile.models import OperationRecord

    fields = ("id", "kind", "ref", "status", "amount", "currency")
    return {
        "time": clock.time(),
        "shown": {
            f"{record.name} {record.key}": json.loads(command("show", record.name, record.key, "--json"))
            for record in OperationRecord.objects.order_by("id")
        },
        "books": {each.provider_ref: [each.held, each.settled] for each in Payment.objects.order_by("id")},
        "ledgers": {
            name: [{field: effect[field] for field in fields} for effect in account.effects()]
            for name, account in accounts.items()
        },
    }


def as_text(description):
    """JSON with a line for each operation, payment and account."""
    parts = [f'"time": {description.pop("time")}']
    for title, entries in description.items():
        lines = ",\n".join(f"{json.dumps(key)}: {json.dumps(value)}" for key, value in entries.items())
        parts.append(f'"{title}": {{\n{lines}\n}}')
    return "{\n" + ",\n".join(parts) + "\n}\n"


def main(target):
    socket.gethostname = lambda: "another-host"
    with tempfile.TemporaryDirectory() as folder, Sandbox(folder) as sandbox:
        accounts = {name: sandbox.account(name, **how) for name, how in declarations.ACCOUNTS.items()}
        settings.OPERATIONS = {
            name.upper(): {"base_url": accounts[name].url, **declarations.SHIPPED}
            for name in ("payments", "mail")
        }
        django.setup()
        from reconcile.testing.clock import skipping
        from tests.compatibility import dumps

        with dumps.empty_database(Path(folder)), skipping() as clock:
            call_command("migrate", verbosity=0)
            build(accounts, clock)
            (target / f"{connection.vendor}.json").write_text(as_text(describe(accounts, clock)))
            (target / f"{connection.vendor}.sql").write_text(dumps.dump(), encoding="utf-8")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
