from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("reconcile", "0026_give_logs_permission"),
    ]

    operations = [
        migrations.CreateModel(
            name="AccountGate",
            fields=[
                ("next_slot", models.FloatField(default=0)),
                ("next_bulk_slot", models.FloatField(default=0)),
                ("hold_until", models.FloatField(default=0)),
                ("failures", models.PositiveIntegerField(default=0)),
                ("opened_at", models.DateTimeField(blank=True, null=True)),
                ("probe_at", models.FloatField(default=0)),
                ("probes", models.PositiveIntegerField(default=0)),
                ("ramp", models.PositiveIntegerField(default=0)),
                ("failed_sends", models.PositiveIntegerField(db_default=0, default=0)),
                ("lookups_work_since", models.FloatField(db_default=0, default=0)),
                ("key_refused_at", models.FloatField(db_default=0, default=0)),
                ("key_worked_at", models.FloatField(db_default=0, default=0)),
                ("refused_stage", models.BigIntegerField(db_default=0, default=0)),
                ("written_at", models.FloatField(db_default=0, default=0)),
                ("key", models.CharField(max_length=270, primary_key=True, serialize=False)),
                ("provider", models.CharField(max_length=60)),
                ("account", models.CharField(blank=True, max_length=200)),
                ("throttled_since", models.FloatField(default=0)),
                (
                    "trouble",
                    models.CharField(
                        blank=True,
                        choices=[
                            ("account_failing", "Failing"),
                            ("account_throttled", "Throttled"),
                            ("key_refused", "Key Refused"),
                            ("account_unusable", "Unusable"),
                        ],
                        max_length=20,
                    ),
                ),
                ("told", models.CharField(blank=True, max_length=20)),
                ("interactive_at", models.FloatField(blank=True, null=True)),
                ("bulk_at", models.FloatField(blank=True, null=True)),
                ("remote_at", models.FloatField(blank=True, null=True)),
            ],
            options={
                "abstract": False,
                "default_permissions": (),
            },
        ),
        migrations.AddIndex(
            model_name="accountgate",
            index=models.Index(
                condition=models.Q(("interactive_at__isnull", False)),
                fields=["provider", "interactive_at"],
                name="reconcile_held_interactive",
            ),
        ),
        migrations.AddIndex(
            model_name="accountgate",
            index=models.Index(
                condition=models.Q(("bulk_at__isnull", False)),
                fields=["provider", "bulk_at"],
                name="reconcile_held_bulk",
            ),
        ),
        migrations.AddIndex(
            model_name="accountgate",
            index=models.Index(
                condition=models.Q(("remote_at__isnull", False)),
                fields=["provider", "remote_at"],
                name="reconcile_held_remote",
            ),
        ),
        migrations.AddIndex(
            model_name="accountgate",
            index=models.Index(
                condition=models.Q(("trouble", models.F("told")), _negated=True),
                fields=["key"],
                name="reconcile_account_news",
            ),
        ),
        migrations.AddIndex(
            model_name="accountgate",
            index=models.Index(fields=["trouble", "hold_until"], name="reconcile_account_trouble"),
        ),
        migrations.AddIndex(
            model_name="accountgate",
            index=models.Index(fields=["lookups_work_since"], name="reconcile_account_lookups"),
        ),
        migrations.AddIndex(
            model_name="accountgate",
            index=models.Index(fields=["written_at"], name="reconcile_account_written"),
        ),
    ]
