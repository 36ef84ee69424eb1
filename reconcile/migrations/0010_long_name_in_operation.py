from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("reconcile", "0009_webhook_note_code"),
    ]

    operations = [
        migrations.AlterField(
            model_name="operationrecord",
            name="name",
            field=models.CharField(max_length=130),
        ),
    ]
