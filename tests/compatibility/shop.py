"""The declarations behind the recorded data. Both the release and today's code import them."""

import base64
from types import SimpleNamespace

from reconcile import Absent, Accepted, Done, Operation, Provider, Rejected
from reconcile.providers.standard_webhooks import StandardWebhooks

SECRET = f"whsec_{base64.b64encode(b'only-for-tests-' * 2).decode()}"
DAY = 86_400
PATIENCE = {"attempts": 2, "backoff": 1, "lookup_after": [5, 30], "deadline": 10, "trip_after": None}

# How each provider's sandbox account behaves. The last two are those of the shipped refund.
ACCOUNTS = {
    "mailer": {},
    "bank": {"lookup": False},
    "cards": {"lookup": False, "dedupes_for": DAY},
    "wallet": {"dedupes_for": DAY},
    "fax": {},
    "payments": {},
    "mail": {},
}
SHIPPED = {"dedupes_for": None, "lookup_lag": 0, **PATIENCE}


def outcome_of(message):
    if message["status"] == "failed":
        return Rejected("It failed at the provider.", provider_ref=message["id"])
    kind = Done if message["delivered"] else Accepted
    return kind(provider_ref=message["id"], amount=message["amount"], currency=message["currency"])


def send(call):
    return outcome_of(call.http.post("/messages", json={"ref": call.reference, **call.input}).json())


def find(call):
    found = call.http.get("/messages", params={"ref": call.reference}).json()["messages"]
    return [outcome_of(message) for message in found] or Absent()


def read_event(payload):
    return payload["data"]["ref"], outcome_of(payload["data"])


def declare(accounts):
    def provider(name, **options):
        window = ACCOUNTS[name].get("dedupes_for")
        return Provider(name, accounts[name].url, dedupes_for=window, **PATIENCE, **options)

    def one_stage(name, its_provider, **options):
        operation = Operation(name, "shop", masked=["to"])
        stage = operation.stage(send, name="send", provider=its_provider, recipient="to", **options)
        if ACCOUNTS[its_provider.name].get("lookup", True):
            stage.lookup(find)
        return operation

    money = {"amount": "amount", "currency": "currency"}
    mailer = provider("mailer", lookup_lag=0, webhook=StandardWebhooks([SECRET], read_event))
    wallet, fax = provider("wallet", lookup_lag=0), provider("fax", account="new")
    shop = SimpleNamespace(
        receipt=one_stage("receipt", mailer),
        payout=one_stage("payout", provider("bank"), **money),
        charge=one_stage("charge", provider("cards"), **money),
        credit=one_stage("credit", wallet, **money),
        letter=one_stage("letter", fax),
        mirrored=one_stage("mirrored", mailer),
        order=Operation("order", "shop"),
        fax=fax,
        mirror_is_down=False,
    )
    shop.order.stage(lambda call: Done(details={"shelf": 7}), name="reserve")
    shop.order.stage(send, name="pay", provider=wallet, after="reserve", **money).lookup(find)
    shop.order.stage(send, name="notify", provider=mailer, after="pay").lookup(find)

    @shop.mirrored.stages["send"].on_change
    def mirror(change):
        if shop.mirror_is_down:
            raise ConnectionError("The mirror is down.")

    return shop
