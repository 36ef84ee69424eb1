from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("reconcile", "0043_case_action_index"),
    ]

    operations = [
        migrations.CreateModel(
            name="Witness",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("database", models.CharField(max_length=40)),
                ("process", models.CharField(max_length=100)),
                (
                    "finding",
                    models.CharField(
                        choices=[("kept", "Kept"), ("unsure", "Unsure"), ("lost", "Lost")], max_length=12
                    ),
                ),
                ("may_be_calling", models.BooleanField()),
                ("at", models.DateTimeField()),
            ],
            options={
                "verbose_name_plural": "witnesses",
                "abstract": False,
                "default_permissions": (),
                "constraints": [
                    models.UniqueConstraint(fields=("database", "process"), name="reconcile_one_witness")
                ],
            },
        ),
    ]
