from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("reconcile", "0030_account_pause"),
    ]

    operations = [
        migrations.AddField(
            model_name="case",
            name="account",
            field=models.CharField(blank=True, db_default="", default="", max_length=200),
        ),
    ]
