from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("reconcile", "0036_search_term")]

    operations = [
        migrations.CreateModel(
            name="TenantName",
            fields=[
                ("name", models.CharField(max_length=200, primary_key=True, serialize=False)),
            ],
            options={
                "abstract": False,
                "default_permissions": (),
            },
        ),
    ]
