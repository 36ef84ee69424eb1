from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("reconcile", "0029_held_stages"),
    ]

    operations = [
        migrations.AlterField(
            model_name="pause",
            name="scope",
            field=models.CharField(
                choices=[
                    ("provider", "Provider"),
                    ("account", "Account"),
                    ("operation", "Operation"),
                    ("batch", "Batch"),
                    ("record", "Record"),
                    ("restore", "Restore"),
                    ("look_first", "Look First"),
                ],
                max_length=12,
            ),
        ),
    ]
