from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("reconcile", "0003_health_of_sends"),
    ]

    operations = [
        migrations.AddField(
            model_name="alert",
            name="error_code",
            field=models.JSONField(blank=True, null=True),
        ),
        migrations.AddField(
            model_name="case",
            name="summary_code",
            field=models.JSONField(blank=True, null=True),
        ),
        migrations.AddField(
            model_name="evidence",
            name="reason_code",
            field=models.JSONField(blank=True, null=True),
        ),
        migrations.AddField(
            model_name="stage",
            name="last_error_code",
            field=models.JSONField(blank=True, null=True),
        ),
        migrations.AddField(
            model_name="webhookevent",
            name="note_code",
            field=models.JSONField(blank=True, null=True),
        ),
    ]
