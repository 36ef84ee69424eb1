from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("reconcile", "0001_initial"),
    ]

    operations = [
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
        migrations.AddField(
            model_name="stage",
            name="last_error_code",
            field=models.JSONField(blank=True, null=True),
        ),
    ]
