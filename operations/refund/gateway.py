"""The payment provider: Stripe if `OPERATIONS["STRIPE"]` is set, and otherwise one with the sandbox's API."""

from collections.abc import Iterable

from django.core.exceptions import ImproperlyConfigured

from operations.conf import option
from operations.providers import Service
from reconcile import Call, Outcome
from reconcile.providers.direct import asking
from reconcile.providers.stripe import Stripe

Gateway = Stripe | Service


def connect() -> Gateway:
    if not option("STRIPE"):
        return Service("payments", "PAYMENTS", own=["lookup"])
    try:
        return Stripe("payments", **option("STRIPE"))
    except TypeError as error:
        raise ImproperlyConfigured(f'OPERATIONS["STRIPE"]: {error}') from None


def answers_lookups(provider: Gateway) -> bool:
    return isinstance(provider, Stripe) or bool(option("PAYMENTS").get("lookup", True))


def send(provider: Gateway, call: Call) -> Outcome:
    asked = {"payment": str(call.input["payment"]), "amount": call.input["amount"]}
    currency = call.input["currency"].upper()
    if isinstance(provider, Stripe):
        return provider.refund(call, **asked, currency=currency)
    return provider.send(call, "refunds", **asked, currency=currency)


def find(provider: Gateway, call: Call) -> Outcome | list[Outcome]:
    if isinstance(provider, Stripe):
        return provider.find_refund(call, payment=str(call.input["payment"]))
    return provider.find(call, "refunds")


def refunds_of(provider: Gateway, payment: str, references: Iterable[str]) -> list[tuple[str, Outcome]]:
    """What the provider has now, each after its reference. Only Stripe shows refunds made elsewhere."""
    if isinstance(provider, Stripe):
        with asking(provider) as call:
            return provider.refunds_of(call, payment=payment)
    found = []
    for reference in references:
        with asking(provider, reference) as call:
            answer = provider.find(call, "refunds")
        found += [(reference, outcome) for outcome in answer] if isinstance(answer, list) else []
    return found
