"""Stripe refunds and payment intents."""

import hmac
import json
import re
import time
from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime, timedelta
from fractions import Fraction
from typing import Any
from urllib.parse import quote

import httpx

from reconcile.core import redaction
from reconcile.core.calls import Call
from reconcile.core.definitions import Account, Provider
from reconcile.core.reasons import _
from reconcile.errors import DefinitionError
from reconcile.outcomes import (
    Absent,
    Accepted,
    Done,
    KeyRefused,
    Mismatch,
    Outcome,
    Rejected,
    Retry,
    Unknown,
    Unsendable,
)
from reconcile.providers import reading
from reconcile.providers.about import About
from reconcile.providers.events import BadSignature, Delivery, Event, Trouble
from reconcile.providers.http import replies
from reconcile.providers.stripe_statement import REFERENCE, SCALE, report

API_VERSION = "2026-12-16.endive"
TOLERANCE = 300
CLOCK_SLACK = 600  # How far Stripe's clock may be from the database's.

_OWN = "own"  # The account of the key itself, which events do not name.
_KEY_ERRORS = ("api_key_expired", "platform_api_key_expired", "secret_key_required")
_HAS_IT_ALREADY = ("charge_already_refunded", "charge_already_captured", "resource_already_exists")
_READ = ("refund.", "payment_intent.", "charge.")  # The events that may concern a stage.
_CHARGE_EVENTS = ("charge.succeeded", "charge.pending", "charge.failed", "charge.expired")


class Stripe(Provider):
    about = About(
        lookup="list, by metadata",
        webhook="signed, with a time",
        live_key="told by the key",
        tested_on="localstripe, a stand-in by others",
    )
    request_id_headers = ("request-id",)

    def __init__(
        self,
        name: str,
        *,
        api_key: str = "",
        webhook_secret: str | Iterable[str] = (),
        connected_account: str = "",
        api_version: str = API_VERSION,
        **options: Any,
    ) -> None:
        of = f"Provider {name!r}: "
        if connected_account and options.get("accounts"):
            raise DefinitionError(f"{of}give connected_account or accounts, not both.")
        self.test_mode = bool(api_key) and "_live_" not in api_key
        login = _login(api_key, of) if api_key or not options.get("accounts") else {}
        headers = {**login, "Stripe-Version": api_version}
        if connected_account:
            headers["Stripe-Account"] = connected_account
        account = connected_account or options.pop("account", "") or _OWN
        secrets = reading.secrets_from(webhook_secret)
        defaults: dict[str, Any] = {
            "base_url": "https://api.stripe.com",
            "dedupes_for": timedelta(hours=24),
            "lookup_lag": 120,  # Lists do not lag, but a request that we gave up on may still be running.
            "errors_stay_open": True,  # Stripe may complete a request long after it answered 500.
            "failures_are_final": True,  # Of a refund or a charge. An intent goes on under another charge.
            "settles_within": timedelta(days=45),  # A refund that waits for bank details. Debits take less.
            "read_timeout": 30,
            "deadline": 40,
            "lookup_after": (5, 30, 300, 3600, 6 * 3600, 24 * 3600),
            "account": account,
            "statement": self.balance_report,
            "webhook": StripeWebhook(secrets, _OWN if connected_account else account) if secrets else None,
        }
        headers.update(options.pop("headers", {}))
        super().__init__(name, headers=headers, **{**defaults, **options})

    def make_account(
        self, id: str, *, api_key: str | None = None, webhook_secret: str | Iterable[str] = ()
    ) -> Account:
        """For `accounts`. Without a key of its own it is a connected account, reached with the platform's."""
        with redaction.scoped([]) as hidden:
            secrets = reading.secrets_from(webhook_secret)
        return Account(
            id,
            headers={"Stripe-Account": id} if api_key is None else _login(api_key),
            webhook=StripeWebhook(secrets, str(id)) if secrets else None,
            live=None if api_key is None else "_live_" in api_key,
            secrets=hidden,
        )

    def refund(self, call: Call, *, payment: str, amount: int, currency: str, **params: Any) -> Outcome:
        """`payment` is a payment intent's id or a charge's. `params` go to Stripe as they are."""
        return self._create(call, "refunds", amount, currency, {**params, **_payment(payment)})

    def find_refund(self, call: Call, *, payment: str) -> Outcome | list[Outcome]:
        return self._find(call, "refunds", _payment(payment))

    def refunds_of(self, call: Call, *, payment: str) -> list[tuple[str, Outcome]]:
        """Every refund of the payment, each after our reference, or after "" if it was made elsewhere."""
        refunds = self._list(call, "refunds", _payment(payment))
        return [(_reference_of(refund), self._read(refund)) for refund in refunds]

    def charge(self, call: Call, *, amount: int, currency: str, **params: Any) -> Outcome:
        """Create and confirm a payment intent, given its `customer`, `payment_method` and the like."""
        params = {"off_session": True, **params, "currency": currency.lower(), "confirm": True}
        return self._create(call, "payment_intents", amount, currency, params)

    def find_charge(self, call: Call, *, customer: str = "") -> Outcome | list[Outcome]:
        """Name the `customer` where there is one: without, every intent since the start must be read."""
        if intent := call.results.get(call.stage, {}).get("payment_intent"):
            known = call.http.get(f"/v1/payment_intents/{quote(intent, safe='')}").json()
            # After a restore a redo's reference is looked up too, and this intent says nothing of that one.
            if call.provider_ref or call.reference in (intent, _reference_of(known)):
                return self._read(known)
        since = {"created[gte]": int(call.started_at) - CLOCK_SLACK} if call.started_at else {}
        filters = {**since, **({"customer": customer} if customer else {})}
        if call.reference.startswith(("ch_", "py_")):
            # Work was adopted by a charge's id, which no list of intents holds.
            adopted = self._read(call.http.get(f"/v1/charges/{quote(call.reference, safe='')}").json())
            return self._find(call, "charges", filters) if isinstance(adopted, Rejected) else adopted
        return self._find(call, "payment_intents", filters)

    def balance_report(self, call: Call, start: datetime, end: datetime) -> Iterator[str]:
        """The balance transactions of a period, as a statement."""
        period = {"created[gte]": int(start.timestamp()), "created[lt]": int(end.timestamp())}
        return report(self._list(call, "balance_transactions", {**period, "expand[]": "data.source"}))

    def _create(self, call: Call, kind: str, amount: int, currency: str, params: dict[str, Any]) -> Outcome:
        # Stripe takes a refund without an amount as one of everything.
        if isinstance(amount, bool) or not isinstance(amount, int) or amount <= 0:
            return Unsendable(_("Not sent: the amount must be a positive whole number of minor units."))
        currency = currency.upper()
        units = amount * SCALE.get(currency, Fraction(1))
        if units.denominator != 1:
            reason = _("Not sent: Stripe takes no fraction of a whole %(currency)s.", currency=currency)
            return Unsendable(reason)
        metadata = {**params.get("metadata", {}), REFERENCE: call.reference}
        form = dict(_flattened({**params, "amount": int(units), "metadata": metadata}))
        return self._read(call.http.post(f"/v1/{kind}", data=form).json())

    def _find(self, call: Call, kind: str, filters: dict[str, Any]) -> Outcome | list[Outcome]:
        things = list(self._list(call, kind, filters))
        ours = [
            self._read(thing)
            for thing in things
            if thing["id"] in (call.provider_ref, call.reference) or _reference_of(thing) == call.reference
        ]
        # Adopted work was sent by code that may have left no reference, so any unmarked one could be it.
        unmarked = [] if call.started_at else [thing for thing in things if not _reference_of(thing)]
        if ours:  # If ours failed, that code may have tried again.
            unmarked = [thing for thing in unmarked if not isinstance(self._read(thing), Rejected)]
        if not unmarked or not all(isinstance(outcome, Rejected) for outcome in ours):
            return ours or Absent()
        likely = [
            reading.likely(thing["id"], thing["status"], thing["created"], _("It bears no reference."))
            for thing in unmarked[: reading.MOST_LIKELY]
        ]
        count = len(unmarked)
        reason = _(
            "Nothing bears our reference, but %(count)s made by other code may be this one.", count=count
        )
        return [*ours, Unknown(reason, details={"likely": likely})]

    def _list(self, call: Call, kind: str, filters: dict[str, Any]) -> Iterator[Any]:
        """To the last page. Search is never used: it lags, so its "not found" would prove nothing."""
        params = {**filters, "limit": 100}
        while True:
            page = call.http.get(f"/v1/{kind}", params=params).json()
            yield from reading.listed(page.get("data"), "data")
            if page["has_more"] is False:
                return
            params["starting_after"] = page["data"][-1]["id"]

    def _read(self, thing: Mapping[str, Any]) -> Outcome:
        # A reply is always in our key's mode, so modes are compared only if `live` was declared.
        return outcome_of(thing, live=None if self.live is None else thing.get("livemode"))

    def classify(self, error: Exception) -> Outcome | None:
        problem = reading.error_body(error).get("error")
        if not isinstance(problem, dict) or not isinstance(error, httpx.HTTPStatusError):
            return None
        status, word = error.response.status_code, problem.get("decline_code") or problem.get("code")
        answer = f"{status} ({reading.code(word)})" if word else status
        reason = _("Stripe answered %(status)s.", status=answer)
        if status == 401 or (status == 403 and word in _KEY_ERRORS):
            return KeyRefused(reason=reason)
        # Under a key, a repeat of our own request gets the first answer, so this refusal is not of a repeat.
        if word in _HAS_IT_ALREADY and not error.request.headers.get(self.idempotency_header):
            return Unknown(reason)
        if problem.get("type") == "idempotency_error" or word == "idempotency_key_in_use":
            return Unknown(_("Stripe has seen this reference before, in another request."), status=status)
        if status == 400 and word == "rate_limit":
            return Retry(reason=reason, throttled=True)
        if status not in replies.REFUSALS:
            return None
        # A declined payment leaves a failed charge, of which webhooks will speak too.
        return Rejected(reason, provider_ref=problem.get("charge") if status == 402 else None)

    def dashboard_url(self, provider_ref: str, reference: str = "") -> str:
        if self.dashboard or not (provider_ref or reference):
            return super().dashboard_url(provider_ref, reference)
        connected = self.headers.get("Stripe-Account", "")
        mode = "test" if self.test_mode else ""
        root = "/".join(filter(None, ["https://dashboard.stripe.com", connected, mode]))
        if not provider_ref:
            return f"{root}/search?query={quote(reference, safe='')}"
        page = "refunds" if provider_ref.startswith(("re_", "pyr_")) else "payments"
        return f"{root}/{page}/{quote(provider_ref, safe='')}"


class StripeWebhook:
    def __init__(self, secrets: list[str], account: str) -> None:
        self._secrets, self._account = secrets, account

    def verify(self, delivery: Delivery) -> None:
        header = delivery.headers.get("stripe-signature", "")
        pairs = [part.strip().partition("=") for part in header.split(",")]
        stamp = next((value for name, _, value in pairs if name == "t"), "")
        if not re.fullmatch(r"[0-9]{1,12}", stamp):
            raise BadSignature("Stripe-Signature is missing or has no time.")
        signed = f"{stamp}.".encode() + delivery.body
        expected = (hmac.new(secret.encode(), signed, "sha256").hexdigest() for secret in self._secrets)
        if not reading.any_equal(expected, (value for name, _, value in pairs if name == "v1")):
            raise BadSignature("The signature is wrong.")
        if abs(time.time() - int(stamp)) > TOLERANCE:
            raise BadSignature("The signature's time is more than five minutes from ours.")

    def events(self, delivery: Delivery) -> list[Event]:
        event = json.loads(delivery.body)
        kind = event["type"].removeprefix("v1.")
        # That an intent was created says nothing of any money, and may arrive after it was declined.
        if not kind.startswith(_READ) or kind == "payment_intent.created":
            return [Event(event["id"], event["type"])]
        if event.get("related_object"):
            return [_thin_event(event, kind)]
        thing = event["data"]["object"]
        facts = {"live": bool(event["livemode"]), "account": event.get("account") or self._account}
        if thing["object"] == "dispute":
            return [_dispute_event(event, thing, facts)]
        if thing["object"] == "charge" and not (kind in _CHARGE_EVENTS and _reference_of(thing)):
            return [Event(event["id"], event["type"])]
        outcome = outcome_of({**thing, "status": "canceled"} if kind == "charge.expired" else thing, **facts)
        return [Event(event["id"], event["type"], outcome, _reference_of(thing), _returned(event, thing))]


def _login(api_key: str, of: str = "") -> dict[str, str]:
    if not re.fullmatch(r"[sr]k_\w+", api_key or ""):
        raise DefinitionError(f"{of}api_key must be a secret (sk_) or restricted (rk_) key.")
    return {"Authorization": f"Bearer {api_key}"}


def _thin_event(event: Mapping[str, Any], kind: str) -> Event:
    """It names an object and holds nothing of it."""
    reason = _("Stripe has news of it (%(code)s).", code=reading.code(kind))
    outcome = Unknown(reason, provider_ref=event["related_object"]["id"], live=bool(event.get("livemode")))
    troubles = {
        "charge.disputed": Trouble("disputed"),
        "refund.requires_action": Trouble("returned", str(event["created"]), only_if_done=True),
    }
    return Event(event["id"], event["type"], outcome, trouble=troubles.get(kind))


def _dispute_event(event: Mapping[str, Any], dispute: Mapping[str, Any], facts: dict[str, Any]) -> Event:
    """The charge was made, and stays done. As a failure it would make charging again look safe."""
    status = dispute["status"]
    code = reading.code(dispute.get("reason"))
    reason = _("Stripe reports a dispute (%(status)s, %(code)s).", status=reading.code(status), code=code)
    charge = _id_of(dispute["charge"])
    outcome = Unknown(reason, provider_ref=charge, details={"dispute": dispute["id"]}, **facts)
    # An inquiry that becomes a chargeback, and a chargeback that is lost, are news though a case was closed.
    phase = "inquiry" if status.startswith("warning_") else "lost" if status == "lost" else "open"
    trouble = None if status in ("won", "warning_closed") else Trouble("disputed", f"{dispute['id']} {phase}")
    return Event(event["id"], event["type"], outcome, trouble=trouble)


def _returned(event: Mapping[str, Any], thing: Mapping[str, Any]) -> Trouble | None:
    """When the bank sends a refund back, it waits for the customer again, as it may have when it was new."""
    is_waiting = (thing["object"], thing["status"]) == ("refund", "requires_action")
    if not is_waiting or event["type"] == "refund.created":
        return None
    before = (event["data"].get("previous_attributes") or {}).get("status")
    waits_until = ((thing.get("next_action") or {}).get("display_details") or {}).get("expires_at")
    return Trouble("returned", f"{thing['id']} {waits_until}", only_if_done=before != "succeeded")


def outcome_of(thing: Mapping[str, Any], **facts: Any) -> Outcome:
    """What a refund, a charge or a payment intent says. A payment's effect is its charge, not its intent.

    A declined intent can be paid later by another charge, and that must not pass for the declined one.
    """
    status, currency = thing["status"], thing["currency"].upper()
    if thing["object"] in ("refund", "charge"):
        noun = "refund" if thing["object"] == "refund" else "payment"
        facts["provider_ref"], why = thing["id"], thing.get("failure_reason") or thing.get("failure_code")
        failed, done = status in ("failed", "canceled"), status == "succeeded"
        if thing["object"] == "charge" and thing.get("payment_intent"):
            facts["details"] = {"payment_intent": _id_of(thing["payment_intent"])}
    else:
        problem = thing.get("last_payment_error") or {}
        declined = bool(problem) and status == "requires_payment_method"
        listed = (thing.get("charges") or {}).get("data") or [None]  # Events of API versions before 2022.
        charge = (problem.get("charge") if declined else None) or thing.get("latest_charge") or listed[0]
        noun, why = "payment", problem.get("decline_code") or problem.get("code")
        failed, done = declined or status == "canceled", status in ("succeeded", "requires_capture")
        # A failure that named nothing would be taken to speak of every later charge too.
        facts["provider_ref"] = _id_of(charge) or (thing["id"] if failed else None)
        facts["details"] = {"payment_intent": thing["id"]}
    if failed:
        code = reading.code(why or status)
        reason = _("Stripe reports that the %(noun)s failed (%(code)s).", noun=noun, code=code)
        return Rejected(reason, **facts)
    amount = thing["amount"] / SCALE.get(currency, Fraction(1))
    if amount.denominator != 1:
        found = {"amount": float(amount), "currency": currency}
        return Mismatch(_("Stripe reports a fraction of a minor unit."), found=found, **facts)
    return (Done if done else Accepted)(amount=int(amount), currency=currency, **facts)


def _id_of(field: Any) -> str | None:
    return field["id"] if isinstance(field, dict) else field


def _reference_of(thing: Mapping[str, Any]) -> str:
    return (thing.get("metadata") or {}).get(REFERENCE, "")


def _payment(payment: str) -> dict[str, str]:
    return {"payment_intent" if payment.startswith("pi_") else "charge": payment}


def _flattened(value: Any, name: str = "") -> Iterator[tuple[str, str]]:
    """Stripe's form encoding: `metadata[key]`, `items[0]`, `true`."""
    if isinstance(value, Mapping | list | tuple):
        for key, member in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _flattened(member, f"{name}[{key}]" if name else str(key))
    elif value is not None:
        yield name, str(value).lower() if isinstance(value, bool) else str(value)
