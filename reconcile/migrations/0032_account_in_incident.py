from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("reconcile", "0031_account_in_case"),
    ]

    operations = [
        migrations.AddField(
            model_name="incident",
            name="account",
            field=models.CharField(blank=True, db_default="", default="", max_length=200),
        ),
    ]
