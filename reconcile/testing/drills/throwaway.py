"""Databases, files, mail and caches that last as long as one drill."""

import secrets
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from django.apps import apps
from django.conf import settings
from django.core.files.storage import FileSystemStorage, default_storage
from django.core.management import call_command
from django.db import DatabaseError, connections
from django.db.models import FileField
from django.test import override_settings

from reconcile import conf
from reconcile.errors import Refused
from reconcile.testing.postgres import Postgres, find_binaries

Databases = dict[str, dict[str, Any]]

_inherited: list[Any] = []  # Kept for ever: closing them would end the parent's sessions.


@contextmanager
def databases(folder: Path) -> Iterator[Databases]:
    """A new, empty database in place of each configured one. Other engines get one that refuses queries."""
    made: Databases = {}
    server = None
    with ExitStack() as stack:
        mirrors = {alias: connections.settings[alias]["TEST"]["MIRROR"] for alias in connections}
        for alias in (each for each in connections if not mirrors[each]):
            given, vendor = connections.settings[alias], connections[alias].vendor
            name = f"reconcile_drill_{secrets.token_hex(6)}"
            if vendor == "sqlite":
                # Only processes are killed, so nothing need reach the disk.
                commands = f"{given['OPTIONS'].get('init_command', '')}; PRAGMA synchronous = OFF"
                options = {**given["OPTIONS"], "init_command": commands}
                made[alias] = {**given, "NAME": str(folder / f"{name}.sqlite3"), "OPTIONS": options}
            elif vendor != "postgresql":
                made[alias] = {}
            elif find_binaries():
                server = server or stack.enter_context(Postgres(settings={"fsync": "off"}))
                server.create_database(name)
                address = {"HOST": "127.0.0.1", "PORT": server.port, "USER": "postgres"}
                made[alias] = {"ENGINE": given["ENGINE"], "NAME": name, **address}
            else:
                stack.enter_context(_beside_the_configured(alias, name))
                ours = ("pool", "dbname")
                options = {key: value for key, value in given["OPTIONS"].items() if key not in ours}
                made[alias] = {**given, "NAME": name, "OPTIONS": options}
        yield made | {alias: dict(made[mirrored]) for alias, mirrored in mirrors.items() if mirrored}


@contextmanager
def _beside_the_configured(alias: str, name: str) -> Iterator[None]:
    """Without PostgreSQL's programs: on the configured server, as Django makes a test database."""
    wrapper: Any = connections[alias]
    try:
        with wrapper._nodb_cursor() as cursor:
            cursor.execute(f"CREATE DATABASE {name}")
    except DatabaseError as error:
        raise Refused(
            "The drill needs a database of its own. Put PostgreSQL's initdb on PATH, "
            f"or let the configured role create databases: {' '.join(str(error).split())}"
        ) from None
    try:
        yield
    finally:
        with wrapper._nodb_cursor() as cursor:
            cursor.execute(f"DROP DATABASE {name} WITH (FORCE)")


def move_in(made: Databases, folder: Path) -> None:
    """Point this forked process away from all that is configured, for good."""
    for wrapper in connections.all(initialized_only=True):
        _inherited.append(wrapper)
        del connections[wrapper.alias]
    settings.DATABASES = handled = connections.configure_settings(made)
    connections.__dict__.update(settings=handled, _settings=handled)
    local = "django.core.files.storage.FileSystemStorage"
    storages = {
        alias: {"BACKEND": local, "OPTIONS": {"location": str(folder / "files" / alias)}}
        for alias in settings.STORAGES
        if alias != "staticfiles"
    }
    options = {key: value for key, value in getattr(settings, "RECONCILE", {}).items() if key != "ALERTS"}
    override_settings(
        DEBUG=False,
        MEDIA_ROOT=str(folder / "files" / "default"),
        STORAGES={**settings.STORAGES, **storages},
        EMAIL_BACKEND="reconcile.testing.drills.instrumentation.Mail",
        CACHES={
            each: {"BACKEND": "django.core.cache.backends.locmem.LocMemCache"} for each in settings.CACHES
        },
        # Time is skipped, which would otherwise look like a long wait for a worker.
        RECONCILE={
            **options,
            "NO_WORKER_AFTER": 10**9,
            "POLL_INTERVAL": min(conf.options().poll_interval, 0.2),
        },
    ).enable()
    _move_file_fields(folder / "files" / "default")
    apps.get_model("contenttypes", "ContentType").objects.clear_cache()
    for alias in made:
        if connections[alias].vendor != "unknown":
            call_command("migrate", database=alias, run_syncdb=True, verbosity=0, skip_checks=True)
    connections.close_all()


def _move_file_fields(folder: Path) -> None:
    """A field that names a storage took hold of it when its model was imported."""
    for field in (each for model in apps.get_models() for each in model._meta.fields):
        if isinstance(field, FileField) and field.storage is not default_storage:
            field.storage = FileSystemStorage(folder)
