from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("reconcile", "0005_health_of_sends"),
    ]

    operations = [
        migrations.AddField(
            model_name="alert",
            name="error_code",
            field=models.JSONField(blank=True, null=True),
        ),
    ]
