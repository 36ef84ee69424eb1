from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("operations", "0001_initial"),
    ]

    operations = [
        migrations.AddField(
            model_name="campaign",
            name="cancelled_failures",
            field=models.PositiveIntegerField(db_default=0, default=0),
        ),
    ]
