"""The ledger check. It only reads, and yields one sentence for each break."""

from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime
from typing import Any

import httpx
from django.db.models import F, OuterRef, Q, QuerySet, Subquery, Sum
from django.db.models.functions import Coalesce

from operations.refund import excess, gateway
from operations.refund.models import LedgerEntry, Payment, Refund
from reconcile import Operation, Outcome, ReconcileError
from reconcile.money import format_money

Status = Refund.Status


def in_the_books(operation: Operation) -> Iterator[str]:
    """Holds against entries, and both against what the provider has told us.

    Each comparison is one query, so work that commits meanwhile cannot look like a break.
    """
    yield from _totals()
    yield from _entries()
    yield from _evidence(operation)


def beyond_the_books(operation: Operation) -> Iterator[str]:
    for found in excess.among(operation, Refund.objects.all()):
        if found.amount:
            more = format_money(found.amount, found.refund.payment.currency)
            yield f"{_named(found.refund)} took {more} more at the provider than the books show."


def _sum(field: str, only: Q) -> Coalesce:
    return Coalesce(Sum(field, filter=only), 0, output_field=LedgerEntry._meta.get_field("amount"))


def _totals() -> Iterator[str]:
    for status in (Status.HELD, Status.SETTLED):
        counted = Payment.objects.annotate(total=_sum("refunds__amount", Q(refunds__status=status)))
        for payment in counted.exclude(total=F(status)).iterator():
            own = format_money(int(getattr(payment, status)), payment.currency)
            total = format_money(int(payment.total), payment.currency)
            yield f"Payment {payment} shows {own} {status}, and its refunds come to {total}."


def _entries() -> Iterator[str]:
    postings = LedgerEntry.objects.values_list("refund__operation_id", "posting", "currency").order_by()
    for operation_id, posting, currency, total in postings.annotate(total=Sum("amount")).exclude(total=0):
        off = format_money(total, currency)
        yield f"Posting {posting} of operation {operation_id} sums to {off}, not zero."
    debits = Q(entries__account=LedgerEntry.Account.REFUNDS, entries__currency=F("payment__currency"))
    refunds = Refund.objects.annotate(posted=_sum("entries__amount", debits)).select_related("payment")
    settled = Q(status=Status.SETTLED)
    for row in refunds.filter((settled & ~Q(posted=F("amount"))) | (~settled & ~Q(posted=0))).iterator():
        posted = format_money(row.posted, row.payment.currency)
        yield f"{_named(row)} is {row.status}, and the ledger has {posted}."


def _evidence(operation: Operation) -> Iterator[str]:
    def of_stage(name: str, field: str) -> Subquery:
        own = operation.records().filter(id=OuterRef("operation_id"), stages__name=name)
        return Subquery(own.values(f"stages__{field}"))

    rows = Refund.objects.select_related("payment").annotate(
        state=of_stage("pay", "state"), concern=of_stage("pay", "concern"), post=of_stage("post", "state")
    )
    # A purged operation has no stages left to compare with.
    for row in rows.filter(state__isnull=False).iterator():
        if row.status not in _allowed(row):
            yield f"{_named(row)} is {row.status} in the books, and {row.state} at the provider."
    sent = operation.records().filter(stages__name="pay", stages__state__in=["accepted", "unknown", "done"])
    unbooked = sent.exclude(id__in=Refund.objects.values("operation_id"))
    for operation_id in unbooked.values_list("id", flat=True):
        yield f"Operation {operation_id} has or may have refunded, and is not in the books."


def _allowed(row: Any) -> set[str]:
    if row.state == "done":
        return {Status.SETTLED if row.post == "done" else Status.HELD}
    if row.state == "unknown" and row.post == "done":
        return {Status.HELD, Status.SETTLED}
    if row.state in ("accepted", "unknown") or row.concern == "mismatch":
        return {Status.HELD}
    if row.state in ("failed", "cancelled") or row.concern == "missing":
        return {Status.RELEASED, Status.HELD} if row.disputed else {Status.RELEASED}
    return {Status.RELEASED, Status.HELD}


def at_the_provider(operation: Operation, provider: gateway.Gateway, since: datetime) -> Iterator[str]:
    """Asks the provider about each payment with a refund that moved after `since`."""
    recent = Refund.objects.filter(changed_at__gte=since).values("payment_id")
    for payment_id in list(Payment.objects.filter(id__in=recent).order_by("id").values_list("id", flat=True)):
        payment = Payment.objects.get(id=payment_id)
        rows = payment.refunds.order_by("id")
        before, owners = set(rows.values_list("id", "changed_at")), _owners(operation, rows)
        try:
            found = gateway.refunds_of(provider, payment.provider_ref, owners)
        except (httpx.HTTPError, ReconcileError, ValueError, KeyError) as error:
            status = f" {error.response.status_code}" if isinstance(error, httpx.HTTPStatusError) else ""
            why = type(error).__name__ + status
            yield f"Payment {payment} could not be compared with the provider ({why})."
            continue
        # A refund that moved while we asked is left for the next check.
        still = [row for row in rows.all() if (row.id, row.changed_at) in before]
        yield from _compare(payment, still, _owners(operation, rows), found)


def _owners(operation: Operation, rows: QuerySet[Refund]) -> dict[str, int]:
    """Each reference that these refunds have gone under, with its operation's id."""
    stages = operation.records().filter(id__in=rows.values("operation_id"), stages__name="pay")
    found = stages.values_list("id", "stages__reference", "stages__attempts__reference")
    return {reference: owner for owner, *references in found for reference in references if reference}


def _compare(
    payment: Payment, rows: list[Refund], owners: dict[str, int], found: list[tuple[str, Outcome]]
) -> Iterator[str]:
    # Entries outlive a purged operation, and name the provider's refund.
    entries = LedgerEntry.objects.filter(refund__payment=payment)
    posted = dict(entries.values_list("provider_ref", "refund__operation_id"))
    standing: dict[int | None, list[Outcome]] = defaultdict(list)
    for reference, outcome in found:
        if outcome.kind != "rejected":
            standing[owners.get(reference) or posted.get(str(outcome.provider_ref))].append(outcome)
    for outcome in standing[None]:
        yield f"The provider has {_told([outcome])} on payment {payment}, which is not in the books."
    can_ask = {*owners.values(), *standing}
    for row in rows:
        theirs = standing[row.operation_id]
        booked = (row.amount, payment.currency)
        right = all((outcome.amount, str(outcome.currency).upper()) == booked for outcome in theirs)
        counts = {Status.SETTLED: (1,), Status.HELD: (0, 1), Status.RELEASED: (0,)}[Status(row.status)]
        if row.operation_id in can_ask and not (right and len(theirs) in counts):
            yield f"{_named(row)} is {row.status}, and the provider has {_told(theirs)}."


def _told(outcomes: list[Outcome]) -> str:
    told = [
        f"refund {outcome.provider_ref} of {format_money(outcome.amount, outcome.currency)}"
        if isinstance(outcome.amount, int) and outcome.currency
        else f"refund {outcome.provider_ref}"
        for outcome in outcomes
    ]
    return " and ".join(told) or "no refund that stands"


def _named(row: Refund) -> str:
    amount = format_money(row.amount, row.payment.currency)
    return f"The refund of {amount} on payment {row.payment} (operation {row.operation_id})"
