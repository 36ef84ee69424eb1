from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("reconcile", "0018_amendments"),
    ]

    operations = [
        migrations.AddField(
            model_name="evidence",
            name="weighing",
            field=models.JSONField(blank=True, null=True),
        ),
    ]
