import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("reconcile", "0016_run"),
    ]

    operations = [
        migrations.CreateModel(
            name="JobMessage",
            fields=[
                (
                    "operation",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.PROTECT,
                        primary_key=True,
                        related_name="+",
                        serialize=False,
                        to="reconcile.operationrecord",
                    ),
                ),
                ("signed", models.TextField()),
            ],
            options={
                "abstract": False,
                "default_permissions": (),
            },
        ),
    ]
