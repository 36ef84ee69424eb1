"""The lists about the installation itself: providers, pauses, workers, webhooks and the audit trail."""

from django.utils.translation import gettext_lazy as _
from django_tables2 import Table

from reconcile.cases import wording
from reconcile.console.lists.tables.base import Column
from reconcile.console.wording import audit_details
from reconcile.console.wording.markup import ago, badge, day_and_time
from reconcile.console.wording.stored import translated
from reconcile.review.live import subject_of


class HealthTable(Table):
    provider = Column(_("Provider"), "providers/title", "main", names_row=True)
    health = Column(_("Health"), lambda health: badge(health.word, health.shape))
    cases = Column(_("Cases"), "providers/cases", "num")


class PauseTable(Table):
    target = Column(_("Operation"), "providers/pause_target", "main", names_row=True)
    stages = Column(_("Stages"), "providers/pause_stages", "wide-only muted")
    state = Column(_("State"), "providers/pause_state")
    action = Column(_("Action"), "providers/pause_button", "small", hide_label=True)


class WorkerTable(Table):
    name = Column(_("Worker"), "providers/worker")
    lane = Column(_("Lane"), lambda worker: worker.lane)
    handlers = Column(
        _("Stages known"), lambda worker: len(set(map(subject_of, worker.handlers))), "num wide-only"
    )
    started = Column(_("Started"), lambda worker: ago(worker.started_at), "wide-only muted")
    seen = Column(_("Last seen"), lambda worker: ago(worker.seen_at), "muted")


class WebhookTable(Table):
    event = Column(_("Event"), "providers/webhook", "main")
    ids = Column(_("It names"), "providers/webhook_ids")
    note = Column(_("Why its last try failed"), lambda event: translated(event.note, event.note_code))
    received = Column(_("Received"), lambda event: ago(event.received_at), "wide-only muted")
    retry = Column(_("Next try"), lambda event: ago(event.retry_at), "wide-only muted")


class AuditTable(Table):
    as_cards = True

    when = Column(_("When"), lambda entry: day_and_time(entry.at), "muted")
    actor = Column(_("Person"), lambda entry: entry.actor, "clip")
    action = Column(_("Action"), lambda entry: wording.audit_action(entry.action))
    about = Column(_("About"), "audit/about", "main")
    tenant = Column(_("Tenant"), lambda entry: entry.tenant or "–", "clip labelled")
    details = Column(
        _("Details"), lambda entry: audit_details.describe(entry.action, entry.details) or "–", "main hint"
    )
