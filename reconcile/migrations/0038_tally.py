from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("reconcile", "0037_tenant_name")]

    operations = [
        migrations.CreateModel(
            name="Tally",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("seconds", models.PositiveIntegerField()),
                ("start", models.BigIntegerField()),
                ("is_total", models.BooleanField()),
                ("tenant", models.CharField(blank=True, max_length=200)),
                ("provider", models.CharField(max_length=60)),
                ("account", models.CharField(blank=True, max_length=200)),
                ("team", models.CharField(blank=True, max_length=100)),
                ("calls", models.BigIntegerField(default=0)),
                ("errors", models.BigIntegerField(default=0)),
                ("unknowns", models.BigIntegerField(default=0)),
                ("timed", models.BigIntegerField(default=0)),
                ("total_ms", models.BigIntegerField(default=0)),
                ("slowest_ms", models.BigIntegerField(default=0)),
                ("settled_alone", models.BigIntegerField(default=0)),
                ("settled_with_help", models.BigIntegerField(default=0)),
            ],
            options={
                "verbose_name_plural": "tallies",
                "abstract": False,
                "default_permissions": (),
                "constraints": [
                    models.UniqueConstraint(
                        fields=("seconds", "is_total", "tenant", "start", "provider", "account", "team"),
                        name="reconcile_one_tally",
                    )
                ],
            },
        ),
    ]
