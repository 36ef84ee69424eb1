from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("reconcile", "0015_reveal_permission"),
    ]

    operations = [
        migrations.CreateModel(
            name="Run",
            fields=[
                ("id", models.CharField(max_length=40, primary_key=True, serialize=False)),
                ("job", models.CharField(max_length=40)),
                ("queue", models.CharField(max_length=20)),
                ("task", models.CharField(max_length=200)),
                ("key", models.CharField(max_length=200)),
                ("key_may_be_reused", models.BooleanField(default=False)),
                ("tenant", models.CharField(blank=True, max_length=200)),
                ("arguments", models.JSONField(default=dict)),
                ("message", models.TextField(blank=True)),
                ("worker", models.CharField(max_length=100)),
                ("started_at", models.FloatField()),
                ("succeeded_before", models.BooleanField(default=False)),
                ("protected", models.BooleanField(default=False)),
                ("log", models.JSONField(default=dict)),
                ("has_own_operation", models.BooleanField(default=False)),
                ("ending", models.CharField(blank=True, max_length=12)),
                ("seen_at", models.FloatField()),
                ("retry_in", models.FloatField(blank=True, null=True)),
                ("patience", models.PositiveIntegerField(blank=True, null=True)),
                ("review_at", models.FloatField()),
            ],
            options={
                "abstract": False,
                "default_permissions": (),
                "indexes": [
                    models.Index(fields=["job"], name="reconcile_run_job"),
                    models.Index(fields=["review_at"], name="reconcile_run_review"),
                ],
            },
        ),
    ]
