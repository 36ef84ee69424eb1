from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("reconcile", "0040_alert_for_each_recipient")]

    operations = [
        migrations.AddField(
            "preference", "browser_language", models.CharField(default="", db_default="", max_length=16)
        ),
        migrations.AddField("preference", "muted", models.JSONField(db_default=[], default=list)),
    ]
