"""Plugs the people layer into the engine and into Django."""

from contextlib import suppress
from datetime import datetime
from typing import Any

from django.apps import apps
from django.conf import settings
from django.core.checks import CheckMessage, Warning, register
from django.core.exceptions import ImproperlyConfigured
from django.db import connection, transaction
from django.db.models.signals import post_migrate, post_save

from reconcile.access import roles
from reconcile.cases import chores, escalation, lifecycle, options, waking
from reconcile.checks import check_section
from reconcile.core.definitions.names import ALERT_PREFIX
from reconcile.engine import listeners
from reconcile.engine.listeners import StageChange
from reconcile.models.cases import Case
from reconcile.notifications import alerts, channels
from reconcile.proposals import policy, receipts, rights


def observe(changes: list[StageChange], now: datetime) -> None:
    if ours := [each for each in changes if each.stage.operation.name.startswith(ALERT_PREFIX)]:
        alerts.follow(ours)
    if news := [each for each in changes if _concerns_people(each)]:
        receipts.follow(news, now)
        # Later work on its subject voids a stage's approvals, and is no reason to reopen its case.
        lifecycle.observe([change for change in news if not change.later_work], now)


def _concerns_people(change: StageChange) -> bool:
    """Healthy work, and a poll that learns nothing, cost no query."""
    stage = change.stage
    if not stage.troubled:
        return False
    moved = (stage.revision, stage.concern) != (change.revision_before, change.concern_before)
    return moved or change.grant_ended is not None or stage.facts.grant is not None


def _access_changed(user: Any, **_: Any) -> None:
    """Each pass locks in order from the top, so it needs a transaction that holds nothing yet."""

    def move_cases() -> None:
        escalation.relieve(user)
        escalation.adopt_orphans()

    transaction.on_commit(move_cases, robust=True)  # The sweep makes up for a failure.


def _user_saved(instance: Any, created: bool, raw: bool, **_: Any) -> None:
    """The host's ordinary sign-ups and sign-ins cost no query."""
    news = getattr(instance, "is_superuser", False) if created else not instance.is_active
    if news and not raw and Case._meta.db_table in connection.introspection.table_names():
        _access_changed(instance)


@register("reconcile")
def check(**_: Any) -> list[CheckMessage]:
    with suppress(ImproperlyConfigured):  # The section's own check reports it.
        return [Warning(each, id="reconcile.W020") for each in policy.idle_rules()]
    return []


check_section(options.cases, "reconcile.E020")
check_section(options.approvals, "reconcile.E021")
check_section(options.alerts, "reconcile.E022")
listeners.observers.append(observe)
listeners.redo_checks.append(rights.check_grants)
listeners.sweeps += [escalation.OwnerCheck(), chores.sweep, waking.Waker()]
roles.access_changed.connect(_access_changed)
post_save.connect(_user_saved, sender=settings.AUTH_USER_MODEL)
post_migrate.connect(roles.create_groups, sender=apps.get_app_config("reconcile"))
with suppress(ImproperlyConfigured):  # The check reports it.
    channels.declare()
