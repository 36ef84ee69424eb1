from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("reconcile", "0004_partial_work"),
    ]

    operations = [
        migrations.AddField(
            model_name="gate",
            name="failed_sends",
            field=models.PositiveIntegerField(db_default=0, default=0),
        ),
        migrations.AddField(
            model_name="gate",
            name="key_refused_at",
            field=models.FloatField(db_default=0, default=0),
        ),
        migrations.AddField(
            model_name="gate",
            name="key_worked_at",
            field=models.FloatField(db_default=0, default=0),
        ),
        migrations.AddField(
            model_name="gate",
            name="lookups_work_since",
            field=models.FloatField(db_default=0, default=0),
        ),
        migrations.AddField(
            model_name="gate",
            name="refused_stage",
            field=models.BigIntegerField(db_default=0, default=0),
        ),
        migrations.AddField(
            model_name="gate",
            name="written_at",
            field=models.FloatField(db_default=0, default=0),
        ),
    ]
