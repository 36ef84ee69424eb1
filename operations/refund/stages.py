"""The refund: place a hold, refund at the provider, post to the ledger, tell the customer."""

import secrets
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from django.db.models import Q
from django.dispatch import receiver
from django.utils.translation import gettext_noop

from operations.providers import mail
from operations.refund import books, checking, excess, gateway
from operations.refund.models import Payment, Refund
from reconcile import Absent, Call, Change, Done, InvalidInput, Operation, Outcome, Reason, Rejected, Retry
from reconcile.money import format_money
from reconcile.signals import Copies, operations_erased, value_sought

Status = Refund.Status


def _samples() -> list[dict[str, Any]]:
    """Each refunds a part of a new payment of its own."""
    samples = []
    for amount, currency in ((2500, "EUR"), (500, "JPY"), (1250, "KWD")):
        name = f"pi_sample_{secrets.token_hex(8)}"
        Payment.objects.create(provider_ref=name, captured=amount * 100, currency=currency)
        sample = {"payment": name, "amount": amount, "currency": currency, "email": "buyer@example.com"}
        samples.append(sample)
    return samples


payments = gateway.connect()
refund = Operation("refund", team="payments", subject="payment", masked=["email"], samples=_samples)


@refund.stage(description=gettext_noop("Hold the amount, so that no other refund can take it"))
def hold(call: Call) -> Outcome:
    try:
        row = _row(call) or _new_row(call)
        if refusal := _refusal_for_overdraft(row):
            return refusal
        if _states(call)["pay"] not in ("cancelled", "failed") and row.status == Status.RELEASED:
            books.move(row, Status.HELD)
    except (InvalidInput, books.NoRoom) as error:
        return Rejected(str(error))
    return Done()


@refund.stage(
    provider=payments,
    after=hold,
    description=gettext_noop("Refund the payment"),
    amount="amount",
    currency="currency",
    recipient="payment",
    refund=True,
)
def pay(call: Call) -> Outcome:
    row = _row(call)
    if row is None or row.status == Status.RELEASED:
        sentence = gettext_noop("Not sent: its hold was released, and the payment no longer has room for it.")
        return Rejected(sentence)
    return _refusal_for_overdraft(row) or gateway.send(payments, call)


@refund.stage(after=pay, description=gettext_noop("Post the refund to the ledger"))
def post(call: Call) -> Outcome:
    if _states(call)["pay"] != "done":
        return Retry(reason=gettext_noop("Not posted: the refund is no longer known to be done."))
    try:
        books.move(_row(call) or _new_row(call), Status.SETTLED, call.results["pay"].get("provider_ref", ""))
    except (InvalidInput, books.NoRoom) as error:
        sentence = gettext_noop("The provider made this refund, but the books cannot take it. %(reason)s")
        return Rejected(Reason(sentence, reason=error))
    return Done()


@refund.stage(
    provider=mail, after=[pay, post], description=gettext_noop("Tell the customer"), recipient="email"
)
def notify(call: Call) -> Outcome:
    if not call.input.get("email"):
        return Done(details={"skipped": gettext_noop("There is no address to write to.")})
    if _states(call)["pay"] != "done":
        return Retry(reason=gettext_noop("Not sent: the refund is no longer known to be done."))
    amount = format_money(call.input["amount"], call.input["currency"])
    text = f"We have refunded {amount}. It may take some days to reach your account."
    return mail.send(call, "messages", to=call.input["email"], subject="Your refund", text=text)


@hold.lookup
def find_hold(call: Call) -> Outcome:
    return Done() if _row(call) else Absent()


def find_refund(call: Call) -> Outcome | list[Outcome]:
    return gateway.find(payments, call)


if gateway.answers_lookups(payments):
    pay.lookup(find_refund)


@post.lookup
def find_posting(call: Call) -> Outcome:
    return Done() if (row := _row(call)) and row.postings else Absent()


@notify.lookup
def find_notice(call: Call) -> Outcome | list[Outcome]:
    return mail.find(call, "messages")


@pay.on_change
def follow_provider(change: Change) -> None:
    """Keep the hold for as long as there is, or may be, an effect. Only proven non-effect releases it.

    Where an effect turns up and there is no room, this raises: Reconcile then opens a case, and calls it
    again until there is.
    """
    row, state = _row(change), change.state
    if row and change.withdrawn and row.disputed == change.reference and change.concern != "mismatch":
        row.disputed = ""  # There was no wrong refund after all.
        row.save(update_fields=["disputed"])
    if state in ("ready", "sending"):
        with suppress(books.NoRoom, InvalidInput):  # `pay` will refuse to send it.
            row = row or _new_row(change)
            if row.status != Status.HELD:
                books.move(row, Status.HELD, change.provider_ref)
    elif state in ("failed", "cancelled") or change.concern == "missing":
        if row is not None:
            # A redo that fails under a new reference leaves the wrong refund under the old one standing.
            standing = row.disputed not in ("", change.reference)
            books.move(row, Status.HELD if standing else Status.RELEASED, change.provider_ref)
    elif state in ("accepted", "unknown", "done") or change.concern == "mismatch":
        row = row or _new_row(change)  # Adopted work has none yet.
        if change.concern == "mismatch" and not row.disputed:
            row.disputed = change.reference
            row.save(update_fields=["disputed"])
        # `post` runs once. After a reversal and a redo, the new refund is posted here.
        posted = state == "done" and _states(change)["post"] == "done"
        # A report of failure that is still disputed may be stale, so it reverses nothing yet.
        posted = posted or (state == "unknown" and row.status == Status.SETTLED and not change.withdrawn)
        books.move(row, Status.SETTLED if posted else Status.HELD, change.provider_ref)


@refund.check
def ledger() -> Iterator[str]:
    yield from checking.in_the_books(refund)
    yield from checking.beyond_the_books(refund)


@receiver(operations_erased, dispatch_uid="operations.refund")
def erase_address(records: list[Any], **_: Any) -> None:
    """The payment keeps a copy of the address. Amounts and entries are the books, and stay."""
    for record in records:
        if record.name == refund.name and (email := record.input.get("email")):
            Payment.objects.filter(refunds__operation_id=record.id, email__iexact=email).update(email="")


@receiver(value_sought, dispatch_uid="operations.refund")
def payments_of_customer(value: str, tenant: str | None, **_: Any) -> list[Copies]:
    theirs = Payment.objects.filter(email__iexact=value, **({} if tenant is None else {"tenant": tenant}))
    count = theirs.count()
    return [Copies(f"the address of {count:,} payments", lambda: theirs.update(email=""))] if count else []


def _row(work: Call | Change) -> Refund | None:
    return Refund.objects.filter(operation_id=work.operation_id).first()


def _new_row(work: Call | Change) -> Refund:
    payment = books.payment_for(work.input, work.tenant)
    return Refund.objects.create(operation_id=work.operation_id, payment=payment, amount=work.input["amount"])


def _states(work: Call | Change) -> dict[str, str]:
    return dict(refund.records().filter(id=work.operation_id).values_list("stages__name", "stages__state"))


def _refusal_for_overdraft(row: Refund) -> Outcome | None:
    """A refund that turned up after its room was taken has no hold, so the payment's totals are too low."""
    released = Refund.objects.filter(payment_id=row.payment_id, status=Status.RELEASED).exclude(id=row.id)
    has_effect = Q(stages__state__in=["accepted", "unknown", "done"]) | Q(stages__concern="mismatch")
    unheld = refund.records().filter(has_effect, stages__name="pay", id__in=released.values("operation_id"))
    if other := unheld.values_list("id", flat=True).first():
        sentence = gettext_noop("Not sent: operation %(id)s may have refunded this payment without a hold.")
        return Rejected(Reason(sentence, id=other))
    return _refusal_for_excess(row)


def _refusal_for_excess(row: Refund) -> Outcome | None:
    """A hold covers one refund of its own amount, so not a larger one or a second."""
    others = Refund.objects.filter(payment_id=row.payment_id).exclude(id=row.id)
    needed = row.amount if row.status == Status.RELEASED else 0
    for other in excess.among(refund, others):
        needed += other.amount
        if other.is_mismatch or needed > Payment.objects.get(id=row.payment_id).refundable:
            sentence = gettext_noop("Not sent: operation %(id)s may have refunded more than the books show.")
            return Rejected(Reason(sentence, id=other.refund.operation_id))
    return None
