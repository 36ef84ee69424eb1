"""Everything that runs without being called by name: listeners, periodic tasks, signals and checks.

Each list is in the order in which it runs.
"""

from contextlib import suppress

from django.apps import AppConfig
from django.conf import settings
from django.core.checks import Tags, register
from django.core.exceptions import ImproperlyConfigured
from django.db.backends.signals import connection_created
from django.db.models.signals import post_migrate, post_save, pre_migrate
from django.utils.module_loading import autodiscover_modules

from reconcile import checks, conf, db, run_on, signals
from reconcile.access import groups, roles
from reconcile.cases import duty, escalation, grouping, held_accounts, lifecycle, siblings, waking
from reconcile.engine import children, listeners, wake
from reconcile.engine.capacity import held, limits
from reconcile.models import guards
from reconcile.notifications import alerts, dispatch, follow_ups
from reconcile.proposals import abandoning, actions, receipts, rights, timers, withdrawn_rulings
from reconcile.protection import discovery
from reconcile.remote import declarations, steps
from reconcile.restores import confirming, detection, failover, holds, witness
from reconcile.retention import erasure, pruning
from reconcile.search import index
from reconcile.statements import approval, daily, others, unapplied, withdrawing
from reconcile.statements import erasure as statement_erasure
from reconcile.trends import counting
from reconcile.watching import messages, reruns, review, watcher
from reconcile.webhooks import matching, unread
from reconcile.worker import clock_correction, stalls, sweep, tasks
from reconcile.worker.tasks import OnDemand, Task

HOUR = 3600


def install(app: AppConfig) -> None:
    _listen_to_the_engine()
    tasks.installed[:] = periodic_tasks()
    _listen_to_django(app)
    for action in (approval, withdrawing, withdrawn_rulings, confirming):
        actions.registered[action.ACTION] = actions.Action(action.run, action.describe, action.changed)
    actions.registered[abandoning.ACTION] = actions.Action(
        abandoning.run, abandoning.describe, abandoning.changed
    )
    pruning.contents["statements erased"] = pruning.Content(
        statement_erasure.older_than, statement_erasure.erase, lambda: conf.statements().keep_for
    )
    declare_operations()
    watch_queues()


def _listen_to_the_engine() -> None:
    """`engine/listeners.py` says when each list is called."""
    wake.messengers[:] = [run_on.tell]
    listeners.before_claims[:] = [detection.check]
    listeners.before_beats[:] = [failover.before_beat]
    listeners.unread[:] = [unread.reports_about]
    listeners.unapplied[:] = [unapplied.listed]
    listeners.agreed_with[:] = [others.agreed_with]
    listeners.redo_checks[:] = [rights.check_grants]
    listeners.observers[:] = [
        alerts.observe,
        receipts.observe,
        lifecycle.observe,  # Every stage that needs a person gets its case here.
        detection.note_markers,
        witness.note_markers,
        erasure.blank_late_events,
        watcher.note_own_operation,
    ]


def periodic_tasks() -> list[Task | OnDemand]:
    return [
        Task("check_for_restore", detection.check),  # First, or a watched job's marker may hide a lost one.
        Task("review_watched_jobs", review.sweep),
        Task("release_unserved", held.release_unserved, every=HOUR / 12),
        Task("flag_unserved", sweep.flag_unserved),
        Task("flag_stalled", stalls.StallCheck()),
        Task("relieve_deactivated", escalation.relieve_deactivated),
        Task("check_owners", escalation.check_owners, every=HOUR / 4),
        OnDemand("clear_served", sweep.clear_served, [sweep.unserved_cases]),
        OnDemand("change_shifts", duty.change_shifts, [duty.due]),
        OnDemand("tell_parents", children.pass_on, [children.not_passed_on]),
        OnDemand("move_proposals", timers.move_on, [timers.movable]),
        OnDemand("withdraw_offers", timers.withdraw_offers, [timers.expired_offers]),
        OnDemand(
            "rewind_limits",
            clock_correction.rewind_limits,
            [clock_correction.limits_ahead, clock_correction.accounts_ahead],
        ),
        OnDemand("rewind_cases", escalation.rewind, [escalation.cases_ahead, escalation.incidents_ahead]),
        OnDemand(
            "close_idle_breakers",
            limits.close_idle,
            [limits.awaiting_a_send, limits.accounts_awaiting_a_send],
        ),
        OnDemand("raise_hold", holds.open_case, [holds.without_a_case]),
        OnDemand("void_confirmations", confirming.void_outdated, [confirming.undecided]),
        OnDemand("group_cases", lifecycle.group_the_rest, [grouping.ungrouped]),
        OnDemand("raise_outages", grouping.raise_outages, [grouping.new_outages]),
        OnDemand(
            "tell_of_accounts", held_accounts.tell, [held_accounts.untold, held_accounts.no_longer_throttled]
        ),
        OnDemand("end_outages", grouping.end_outages, [grouping.ended_outages]),
        OnDemand("resolve_incidents", grouping.resolve_emptied, [grouping.emptied]),
        OnDemand(
            "find_owners", escalation.adopt_orphans, [escalation.orphans, escalation.orphaned_incidents]
        ),
        OnDemand("escalate", escalation.escalate, [escalation.late_cases, escalation.late_outages]),
        OnDemand("remind", escalation.remind, [escalation.unheeded]),
        OnDemand("announce_incidents", follow_ups.announce, [follow_ups.incidents_with_news]),
        OnDemand("follow_up", follow_ups.review, [follow_ups.to_review]),
        OnDemand("send_messages", dispatch.send_due, [dispatch.due]),
        Task("unite_cases", siblings.unite_all, every=HOUR),
        Task("wake_stages", waking.wake_all, every=HOUR),
        Task("match_webhooks", matching.match_events),
        Task("forget_claims", steps.forget_old_claims, every=HOUR),
        Task("fetch_statements", daily.start_due, every=HOUR),
        Task("go_on_after_failover", failover.go_on),
        OnDemand("index_work", index.catch_up, [index.new_operations, index.new_evidence, index.open_gaps]),
        OnDemand("count_calls", counting.catch_up, [counting.new_evidence, counting.open_gaps]),
        Task("forget_tallies", counting.forget_old, every=HOUR),
        Task("follow_erasures", index.follow_erasures, every=HOUR),
        Task("prune", pruning.prune_unless_restored, every=HOUR),
    ]


def _listen_to_django(app: AppConfig) -> None:
    connection_created.connect(db.configure)
    connection_created.connect(guards.let_flush_through)
    pre_migrate.connect(guards.lift, sender=app)
    post_migrate.connect(guards.after_migrating, sender=app)
    post_migrate.connect(groups.create, sender=app)
    post_migrate.connect(run_on.schedule, sender=app)
    run_on.schedule_when_started()
    post_save.connect(escalation.user_saved, sender=settings.AUTH_USER_MODEL)
    roles.access_changed.connect(escalation.access_changed)
    signals.value_sought.connect(statement_erasure.copies)
    signals.operations_erased.connect(messages.erase)
    register(checks.check, "reconcile")
    register(checks.check_database, Tags.database)


def watch_queues() -> None:
    with suppress(ImproperlyConfigured):  # The system checks report both.
        for queue in conf.watching().watch:
            reruns.declare(queue)
            with suppress(ImportError):
                watcher.listen(queue)


def declare_operations() -> None:
    with suppress(ImproperlyConfigured):  # The system checks report it.
        alerts.declare()
    for path in conf.api().files():
        declarations.load(path)
    autodiscover_modules("stages")
    discovery.import_protected()
