from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("reconcile", "0006_alert_error_code"),
    ]

    operations = [
        migrations.AddField(
            model_name="case",
            name="summary_code",
            field=models.JSONField(blank=True, null=True),
        ),
    ]
