from django.apps import AppConfig


class ReconcileConfig(AppConfig):
    name = "reconcile"
    default_auto_field = "django.db.models.BigAutoField"

    def ready(self) -> None:
        from reconcile import startup

        startup.install(self)
