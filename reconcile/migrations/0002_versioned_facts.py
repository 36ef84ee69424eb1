from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("reconcile", "0001_initial"),
    ]

    operations = [
        migrations.AddField(
            model_name="item",
            name="grounds",
            field=models.JSONField(db_default=[], default=list),
        ),
        migrations.AddField(
            model_name="operationrecord",
            name="was_partial",
            field=models.BooleanField(db_default=False, default=False),
        ),
        migrations.AddField(
            model_name="stage",
            name="format",
            field=models.PositiveSmallIntegerField(db_default=1, default=1),
        ),
        migrations.AddField(
            model_name="stage",
            name="known_extra",
            field=models.JSONField(db_default={}, default=dict),
        ),
    ]
