"""System checks: live keys outside production, and settings under which a promise would not hold."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from ipaddress import ip_address
from typing import Any
from urllib.parse import urlsplit

from django.apps import apps
from django.conf import settings
from django.contrib.auth.backends import ModelBackend
from django.core.checks import CheckMessage, Error, Warning
from django.core.exceptions import ImproperlyConfigured
from django.db import DEFAULT_DB_ALIAS, connections, router
from django.utils.module_loading import import_string

from reconcile import conf, db, run_on
from reconcile.core import registry
from reconcile.core.definitions import OperationDefinition, Provider
from reconcile.models import Stage
from reconcile.proposals import policy
from reconcile.queues import jobs
from reconcile.remote import callbacks
from reconcile.restores import detection

_SECTIONS: dict[str, Callable[[], object]] = {
    "reconcile.E020": conf.cases,
    "reconcile.E021": conf.approvals,
    "reconcile.E022": conf.alerts,
    "reconcile.E030": conf.console,
    "reconcile.E040": conf.webhooks,
    "reconcile.E050": conf.metrics,
    "reconcile.E060": conf.statements,
    "reconcile.E070": conf.retention,
    "reconcile.E071": conf.failover,
    "reconcile.E080": conf.watching,
}


def check(**_: Any) -> list[CheckMessage]:
    """Each section of the setting is read here, and not first by the request that needs it."""
    found = [error for check_id, read in _SECTIONS.items() for error in _unreadable(read, check_id)]
    if unreadable := _unreadable(conf.options, "reconcile.E001"):
        return [*unreadable, *found]
    options = conf.options()
    found += [*_project(), *_roles(), *_stages(options)]
    for provider in registry.providers.values():
        found += _provider(provider, options)
    with suppress(ImproperlyConfigured):  # A section that cannot be read is reported above.
        found += callbacks.faults()
    with suppress(ImproperlyConfigured):
        found += [Warning(sentence, id="reconcile.W020") for sentence in policy.idle_rules()]
    with suppress(ImproperlyConfigured):
        found += _watched_queues()
    return found


def check_database(databases: Sequence[str] | None = None, **_: Any) -> list[CheckMessage]:
    """It queries, so Django runs it only with `migrate` and `check --database default`."""
    warning = detection.warning() if DEFAULT_DB_ALIAS in (databases or ()) else ""
    return [Warning(warning, hint=detection.ADVICE, id="reconcile.W070")] if warning else []


def _unreadable(read: Callable[[], object], check_id: str) -> list[CheckMessage]:
    try:
        read()
    except ImproperlyConfigured as error:
        return [Error(str(error), id=check_id)]
    return []


def _project() -> Iterator[CheckMessage]:
    if not apps.is_installed("django_tables2"):
        yield Error('Add "django_tables2" to INSTALLED_APPS.', id="reconcile.E002")
    database = settings.DATABASES.get(DEFAULT_DB_ALIAS, {})
    yield from db.dialect(connections[DEFAULT_DB_ALIAS]).check_options(database.get("OPTIONS", {}))
    if router.db_for_write(Stage) != DEFAULT_DB_ALIAS or router.db_for_read(Stage) != DEFAULT_DB_ALIAS:
        yield Error(
            "A router sends Reconcile's tables away from the default database.",
            hint='A replica lags, so route the app "reconcile" to "default" for reads and writes.',
            id="reconcile.E004",
        )
    if not database.get("AUTOCOMMIT", True):
        message = "AUTOCOMMIT is off, so a marker would not be committed before its call."
        yield Error(message, id="reconcile.E005")
    if fault := run_on.fault():
        yield Error(fault, id="reconcile.E014")
    if not settings.USE_TZ:
        message = "USE_TZ must be on: without it, leases break when the clocks change."
        yield Error(message, id="reconcile.E009")


def _roles() -> Iterator[CheckMessage]:
    with suppress(ImportError):  # Django names such a backend at the first request.
        if not any(
            issubclass(import_string(path), ModelBackend) for path in settings.AUTHENTICATION_BACKENDS
        ):
            yield Warning(
                "No authentication backend extends ModelBackend, so roles may give nobody any permission.",
                hint='Add "reconcile.access.backends.RoleBackend", which signs nobody in, to the backends.',
                id="reconcile.W021",
            )


def _watched_queues() -> Iterator[CheckMessage]:
    for queue in conf.watching().watch:
        try:
            jobs.module_for(queue)
        except ImportError as error:
            yield Error(f"WATCH names {queue!r}, which cannot be loaded: {error}", id="reconcile.E081")


def _provider(provider: Provider, options: conf.Options) -> Iterator[CheckMessage]:
    of = f"Provider {provider.name!r}"
    if provider.live and not options.production:
        yield Error(
            f"{of} has a live key, and ENVIRONMENT is {options.environment!r}.",
            hint="Use the provider's sandbox credentials outside production.",
            id="reconcile.E010",
        )
    if options.production and getattr(provider, "test_mode", False):
        message = f"{of} has a test key in production, so its answers will not count."
        yield Warning(message, id="reconcile.W003")
    if options.production and provider.verify is False:
        yield Error(f"{of} does not verify TLS certificates.", id="reconcile.E011")
    if options.production and provider.base_url.startswith("http:") and not _is_local(provider.base_url):
        yield Warning(f"{of} is called without TLS.", id="reconcile.W001")
    may_land_after = provider.deadline + (provider.lookup_lag or 0)
    if provider.dedupes_for is not None and provider.dedupes_for <= may_land_after:
        message = f"{of} forgets a key within its deadline and lag, so it gets no resend."
        yield Warning(message, id="reconcile.W002")


def _is_local(url: str) -> bool:
    host = urlsplit(url).hostname or ""
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _stages(options: conf.Options) -> Iterator[CheckMessage]:
    for operation in registry.definitions():
        if not operation.stages:
            yield Error(f"Operation {operation.name!r} has no stages.", id="reconcile.E012")
        yield from _undos_beside_children(operation)
        for stage in operation.every_stage:
            if stage.policy.deadline > options.max_run_time:
                yield Error(
                    f"The deadline of {operation.name}.{stage.name} is over "
                    f"{options.max_run_time:g} s (MAX_RUN_TIME).",
                    id="reconcile.E013",
                )


def _undos_beside_children(operation: OperationDefinition) -> Iterator[CheckMessage]:
    """A stage that is declared later is undone first, so nothing that those children did could stop it."""
    stages = list(operation.stages.values())
    for place, stage in enumerate(stages):
        name, beside = stage.name, [each for each in stages[:place] if each.name not in stage.ancestors]
        child = stage.child
        can_be_undone = child.can_undo and not child.final_stages if child else stage.undo_stage
        for other in beside:
            if can_be_undone and other.child and (final := other.child.final_stages):
                yield Error(
                    f"Stage {name!r} of {operation.name!r} could be undone after a child of {other.name!r} "
                    f"has done {final[0].name!r}, which has no undo.",
                    hint=f"Declare it before {other.name!r}, or make one wait for the other with after.",
                    id="reconcile.E015",
                )
