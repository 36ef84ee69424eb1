from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("reconcile", "0034_account_in_statement")]

    operations = [
        migrations.CreateModel(
            name="Bookmark",
            fields=[
                ("name", models.CharField(max_length=40, primary_key=True, serialize=False)),
                ("position", models.BigIntegerField(default=0)),
                ("gaps", models.JSONField(default=list)),
            ],
            options={
                "abstract": False,
                "default_permissions": (),
            },
        ),
    ]
