from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("reconcile", "0033_account_in_webhook"),
    ]

    operations = [
        migrations.AddField(
            model_name="statement",
            name="account",
            field=models.CharField(blank=True, db_default="", default="", max_length=200),
        ),
    ]
