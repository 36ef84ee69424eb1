from typing import Any

from django.conf import settings
from django.db import migrations, models


def link(to: str, related_name: str = "+") -> Any:
    return models.ForeignKey(to, models.CASCADE, null=True, related_name=related_name, db_constraint=False)


class Migration(migrations.Migration):
    dependencies = [
        ("reconcile", "0038_tally"),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.CreateModel(
            name="Message",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("kind", models.CharField(max_length=12)),
                ("team", models.CharField(blank=True, max_length=100)),
                ("actor", models.CharField(blank=True, max_length=200)),
                ("level", models.PositiveIntegerField(default=0)),
                ("count", models.PositiveIntegerField(default=0)),
                ("details", models.JSONField(default=dict)),
                ("created_at", models.DateTimeField(db_index=True)),
                ("due_at", models.DateTimeField(blank=True, null=True)),
                ("review_at", models.DateTimeField(blank=True, null=True)),
                ("read_at", models.DateTimeField(blank=True, null=True)),
                ("case", link("reconcile.case")),
                ("incident", link("reconcile.incident", "messages")),
                ("note", link("reconcile.note")),
                ("proposal", link("reconcile.proposal", "messages")),
                ("user", link(settings.AUTH_USER_MODEL)),
            ],
            options={
                "abstract": False,
                "default_permissions": (),
                "indexes": [
                    models.Index(
                        condition=models.Q(due_at__isnull=False),
                        fields=["due_at"],
                        name="reconcile_message_due",
                    ),
                    models.Index(
                        condition=models.Q(review_at__isnull=False),
                        fields=["review_at"],
                        name="reconcile_message_review",
                    ),
                    models.Index(
                        condition=models.Q(read_at=None), fields=["user"], name="reconcile_message_unread"
                    ),
                ],
            },
        ),
    ]
