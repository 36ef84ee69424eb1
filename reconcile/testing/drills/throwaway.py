"""Databases, files, mail and caches that last as long as one drill."""

import secrets
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path

from django.apps import apps
from django.conf import settings
from django.core.files.storage import FileSystemStorage, default_storage
from django.core.management import call_command
from django.db import connections
from django.db.models import FileField
from django.test import override_settings

from reconcile import conf
from reconcile.db import dialect, django_internals
from reconcile.db.base import Database
from reconcile.testing.postgres import Postgres, find_binaries

Databases = dict[str, Database]


@contextmanager
def databases(folder: Path) -> Iterator[Databases]:
    """A new, empty database in place of each configured one."""
    with ExitStack() as stack:

        @cache
        def server() -> Postgres:
            return stack.enter_context(Postgres(settings={"fsync": "off"}))

        def on_own_server(name: str) -> Database:
            server().create_database(name)
            return {"NAME": name, "HOST": "127.0.0.1", "PORT": server().port, "USER": "postgres"}

        create = on_own_server if find_binaries() else None
        mirrors = {link.alias: link.settings_dict["TEST"]["MIRROR"] for link in connections.all()}
        made = {}
        for link in connections.all():
            if not mirrors[link.alias]:
                path = folder / f"reconcile_drill_{secrets.token_hex(6)}"
                made[link.alias] = stack.enter_context(dialect(link).empty_database(link, path, create))
        yield made | {alias: dict(made[mirrored]) for alias, mirrored in mirrors.items() if mirrored}


def switch_to(made: Databases, folder: Path) -> None:
    """Points this forked process away from everything that is configured, for good."""
    supported = [alias for alias, database in made.items() if database]
    django_internals.switch_databases(made)
    local = "django.core.files.storage.FileSystemStorage"
    storages = {
        alias: {"BACKEND": local, "OPTIONS": {"location": str(folder / "files" / alias)}}
        for alias in settings.STORAGES
        if alias != "staticfiles"
    }
    options = {key: value for key, value in getattr(settings, "RECONCILE", {}).items() if key != "ALERTS"}
    mail = "reconcile.testing.drills.instrumentation.Mail"
    mailers = {"MAILERS": {alias: {"BACKEND": mail} for alias in getattr(settings, "MAILERS", ())}}
    override_settings(
        DEBUG=False,
        MEDIA_ROOT=str(folder / "files" / "default"),
        STORAGES={**settings.STORAGES, **storages},
        **(mailers if hasattr(settings, "MAILERS") else {"EMAIL_BACKEND": mail}),
        CACHES={
            alias: {"BACKEND": "django.core.cache.backends.locmem.LocMemCache"} for alias in settings.CACHES
        },
        # Time is skipped, which would otherwise look like a long wait for a worker.
        RECONCILE={
            **options,
            "RUN_ON": "",  # The host's queue is not the drill's to use.
            "NO_WORKER_AFTER": 10**9,
            "POLL_INTERVAL": min(conf.options().poll_interval, 0.2),
        },
    ).enable()
    _move_file_fields(folder / "files" / "default")
    apps.get_model("contenttypes", "ContentType").objects.clear_cache()
    for alias in supported:
        call_command("migrate", database=alias, run_syncdb=True, verbosity=0, skip_checks=True)
    connections.close_all()


def _move_file_fields(folder: Path) -> None:
    """A field that names a storage took hold of it when its model was imported."""
    for field in (field for model in apps.get_models() for field in model._meta.fields):
        if isinstance(field, FileField) and field.storage is not default_storage:
            field.storage = FileSystemStorage(folder)
