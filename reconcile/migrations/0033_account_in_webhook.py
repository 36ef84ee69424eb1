from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("reconcile", "0032_account_in_incident"),
    ]

    operations = [
        migrations.AddField(
            model_name="webhookevent",
            name="account",
            field=models.CharField(blank=True, max_length=200, null=True),
        ),
    ]
