"""Events that are stored and not yet applied. The engine reads them before it allows a redo."""

from django.db.models import Q

from reconcile.db import clock
from reconcile.engine.evidence import Report
from reconcile.models import Alias, Stage
from reconcile.models.webhooks import WebhookEvent
from reconcile.webhooks.matching import report_of


def reports_about(stages: list[Stage]) -> list[Report]:
    """The events stay pending. When the sweep applies one later, its token marks it as a repeat."""
    ids = {stage.id for stage in stages}
    aliases = Alias.objects.filter(stage_id__in=ids).values("value")
    ours = Q(reference__in={stage.reference for stage in stages}) | Q(reference__in=aliases)
    theirs = Q(provider_ref__in={stage.provider_ref for stage in stages} - {""}) | Q(provider_ref__in=aliases)
    providers = {stage.provider for stage in stages}
    waiting = WebhookEvent.objects.filter(retry_at__isnull=False, provider__in=providers)
    reports = [report_of(event, clock.now()) for event in waiting.filter(ours | theirs).order_by("id")]
    return [report for report in reports if report and report.stage_id in ids]
