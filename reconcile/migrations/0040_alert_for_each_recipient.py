from typing import Any

from django.conf import settings
from django.db import migrations, models


class AllowNull(migrations.AlterField):
    """On PostgreSQL, Django would drop the foreign key and add it again, which locks the other table too."""

    def database_forwards(self, app_label: str, schema_editor: Any, from_state: Any, to_state: Any) -> None:
        if schema_editor.connection.vendor == "postgresql":
            schema_editor.execute(f"ALTER TABLE reconcile_alert ALTER COLUMN {self.name}_id DROP NOT NULL")
        else:
            super().database_forwards(app_label, schema_editor, from_state, to_state)

    def database_backwards(self, app_label: str, schema_editor: Any, from_state: Any, to_state: Any) -> None:
        alerts = from_state.apps.get_model(app_label, "alert").objects.using(schema_editor.connection.alias)
        alerts.filter(**{self.name: None}).delete()
        super().database_forwards(app_label, schema_editor, from_state, to_state)


def link(to: str, related_name: str) -> Any:
    return models.ForeignKey(to, models.SET_NULL, null=True, related_name=related_name, db_constraint=False)


STATUSES = [(status, status.capitalize()) for status in ("sending", "delivered", "undelivered", "dropped")]


class Migration(migrations.Migration):
    dependencies = [("reconcile", "0039_message")]

    operations = [
        migrations.AddField("alert", "message", link("reconcile.message", "alerts")),
        migrations.AddField("alert", "user", link(settings.AUTH_USER_MODEL, "+")),
        AllowNull(
            "alert",
            "incident",
            models.ForeignKey("reconcile.incident", models.CASCADE, null=True, related_name="alerts"),
        ),
        AllowNull(
            "alert",
            "operation",
            models.OneToOneField("reconcile.operationrecord", models.PROTECT, null=True, related_name="+"),
        ),
        migrations.AlterField("alert", "kind", models.CharField(max_length=12)),
        migrations.AlterField(
            "alert", "status", models.CharField(choices=STATUSES, default="sending", max_length=12)
        ),
        migrations.AddIndex(
            "alert",
            models.Index(
                condition=models.Q(status="undelivered"), fields=["id"], name="reconcile_alert_lost"
            ),
        ),
    ]
