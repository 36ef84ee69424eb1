from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("reconcile", "0003_grounds"),
    ]

    operations = [
        migrations.AddField(
            model_name="operationrecord",
            name="was_partial",
            field=models.BooleanField(db_default=False, default=False),
        ),
    ]
