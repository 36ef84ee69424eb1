"""Starting, following and stopping a campaign."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import timedelta
from email.utils import parseaddr

from django.core.exceptions import ValidationError
from django.core.validators import validate_email
from django.db import transaction
from django.db.models import Count, Q, QuerySet
from django.utils import timezone
from django.utils.translation import gettext as _

from operations.campaign.models import Campaign
from operations.campaign.stages import campaign as operation
from operations.conf import option
from operations.merchants import Merchant
from reconcile import InvalidInput, KeyConflict, LimitExceeded
from reconcile.models import Pause

OWN_PAUSE = "Paused by the merchant."  # This reason tells their pause from an operator's.
# An abandoned notice that had gone out ends as "cancelled", and one that had not as "undone".
ABANDONED_TOO_LATE = Q(status="cancelled", abandoned_at__isnull=False)


def launch(merchant: Merchant, key: str, subject: str, text: str, recipients: Iterable[str]) -> Campaign:
    """All of it or none. Repeated with the same key, it starts only recipients that it has not started."""
    addresses = _distinct(recipients)
    with transaction.atomic():
        campaign, _made = Campaign.objects.select_for_update().get_or_create(
            merchant=merchant, key=key, defaults={"subject": subject, "text": text}
        )
        if (campaign.subject, campaign.text) != (subject, text):
            message = _("That form was already used for another campaign. Send it again for a new one.")
            raise KeyConflict(message)
        if campaign.cancelled_at:
            return campaign
        notices = (
            {"key": f"{key}/{_digest(to)}", "input": {"to": to, "subject": subject, "text": text}}
            for to in addresses
        )
        campaign.recipients += operation.start_many(notices, tenant=merchant.slug, batch=campaign.batch)
        _hold_to_cap(campaign.recipients)
        campaign.save(update_fields=["recipients"])
    return campaign


def _distinct(recipients: Iterable[str]) -> list[str]:
    """In lower case, so that two spellings of one address get one notice."""
    addresses: dict[str, None] = {}
    cap = option("CAMPAIGN_MAX_RECIPIENTS")
    for recipient in recipients:
        addresses[_address_in(recipient).lower()] = None
        if len(addresses) > cap:
            _hold_to_cap(len(addresses))
    if not addresses:
        raise InvalidInput(_("The campaign has no recipients."))
    for address in addresses:
        try:
            validate_email(address)
        except ValidationError:
            raise InvalidInput(_("“%(text)s” is not an email address.") % {"text": address[:80]}) from None
    return list(addresses)


def _address_in(recipient: str) -> str:
    """A mail program copies a recipient as `Jo Smith <jo@example.com>`."""
    return (parseaddr(recipient)[1] if "<" in recipient else "") or recipient.strip()


def sent_lately(merchant: Merchant, key: str, subject: str, text: str, recipients: Iterable[str]) -> int:
    """How many of the recipients have this message from another campaign of the last day, or will have."""
    own = Campaign.objects.filter(merchant=merchant)
    if own.filter(key=key).exists():
        return 0
    digests: set[str] = set()
    for earlier in own.filter(subject=subject, text=text, created_at__gt=timezone.now() - timedelta(days=1)):
        unsent = Q(status__in=["cancelled", "failed", "undone"]) & ~ABANDONED_TOO_LATE
        keys = operation.records(earlier.batch).exclude(unsent).values_list("key", flat=True)
        digests.update(notice.rpartition("/")[2] for notice in keys)
    return len(digests.intersection(map(_digest, _distinct(recipients))))


def _hold_to_cap(recipients: int) -> None:
    cap = option("CAMPAIGN_MAX_RECIPIENTS")
    if recipients > cap:
        message = _("A campaign may have at most %(cap)s recipients (CAMPAIGN_MAX_RECIPIENTS).")
        raise LimitExceeded(message % {"cap": f"{cap:,}"}, "CAMPAIGN_MAX_RECIPIENTS")


def _digest(address: str) -> str:
    """Keys are shown and kept for ever, so they hold no address."""
    return hashlib.sha256(address.encode()).hexdigest()[:24]


@dataclass(frozen=True)
class Progress:
    total: int
    delivered: int
    undelivered: int
    cancelled: int
    paused: bool
    unconfirmed: int = 0  # Still in doubt, and nobody is following them up any more.

    @property
    def processing(self) -> int:
        return self.total - self.settled

    @property
    def settled(self) -> int:
        return self.delivered + self.undelivered + self.cancelled + self.unconfirmed


def progress(campaign: Campaign) -> Progress:
    records, ends = operation.records(campaign.batch).order_by(), ("done", "failed", "cancelled", "undone")
    counts = dict(records.values_list("status").annotate(Count("id")))
    delivered, undelivered, cancelled, undone = (counts.get(status, 0) for status in ends)
    too_late = records.filter(ABANDONED_TOO_LATE).count()
    delivered, cancelled = delivered + too_late, cancelled - too_late + undone
    stored = Campaign.objects.values_list("cancelled_failures", flat=True).get(pk=campaign.pk)
    had_failed = min(stored, cancelled)
    undelivered, cancelled = undelivered + had_failed, cancelled - had_failed
    given_up = records.exclude(status__in=ends).filter(stages__concern__gt="", stages__due_at=None)
    left = given_up.annotate(open=Count("cases", filter=Q(cases__closed_at=None))).filter(open=0)
    missing = left.filter(stages__concern="missing").count()
    undelivered, unconfirmed = undelivered + missing, left.count() - missing
    paused = operation.is_paused(campaign.batch)
    return Progress(campaign.recipients, delivered, undelivered, cancelled, paused, unconfirmed)


def is_paused(campaign: Campaign) -> bool:
    return operation.is_paused(campaign.batch) and progress(campaign).processing > 0


def is_cancelled(campaign: Campaign) -> bool:
    """A cancel that came after the last send cancelled nothing."""
    return bool(campaign.cancelled_at and progress(campaign).cancelled)


@transaction.atomic
def pause(campaign: Campaign, actor: str) -> None:
    """One that is over has no button to lift a pause with."""
    current = Campaign.objects.select_for_update().get(pk=campaign.pk)
    if not current.cancelled_at and progress(current).processing:
        operation.pause(campaign.batch, actor=actor, reason=OWN_PAUSE)


def own_pause(campaign: Campaign) -> QuerySet[Pause]:
    return Pause.objects.filter(scope="batch", target=f"{operation.name}/{campaign.batch}", reason=OWN_PAUSE)


def resume(campaign: Campaign, actor: str) -> None:
    """An operator's pause stays."""
    if campaign.cancelled_at:
        cancel(campaign, actor)  # A cancel that was cut short leaves a pause, which must not be lifted.
        return
    with transaction.atomic():
        if own_pause(campaign).select_for_update():
            operation.resume(campaign.batch)


def cancel(campaign: Campaign, actor: str, reason: str = "") -> None:
    """Nothing more is sent. A notice that is in doubt is still looked up."""
    with transaction.atomic():
        pause(campaign, actor)
        Campaign.objects.filter(pk=campaign.pk, cancelled_at=None).update(cancelled_at=timezone.now())
    operation.cancel_batch(campaign.batch, actor=actor, reason=reason or "Cancelled by the merchant.")
    ended = operation.records(campaign.batch).filter(status="cancelled", abandoned_at=None)
    failures = ended.filter(stages__evidence__state_after__in=("failed", "missing")).distinct().count()
    # It is stored because a purge deletes that evidence.
    Campaign.objects.filter(pk=campaign.pk, cancelled_failures__lt=failures).update(
        cancelled_failures=failures
    )
