from importlib import import_module

from django.apps import AppConfig
from django.db.backends.signals import connection_created
from django.db.models.signals import post_migrate, pre_migrate
from django.utils.module_loading import autodiscover_modules

# Importing each registers its checks, observers and sweep tasks.
_WIRING = (
    *("checks", "cases.wiring", "webhooks.wiring", "statements.wiring", "api.wiring", "retention.wiring"),
    *("console.wiring", "monitoring.wiring"),
)


class ReconcileConfig(AppConfig):
    name = "reconcile"
    default_auto_field = "django.db.models.BigAutoField"

    def ready(self) -> None:
        from reconcile.db import sqlite
        from reconcile.models import guards

        connection_created.connect(sqlite.prepare)
        pre_migrate.connect(guards.lift, sender=self)
        post_migrate.connect(guards.after_migrating, sender=self)
        for module in _WIRING:
            import_module(f"reconcile.{module}")
        autodiscover_modules("stages")
