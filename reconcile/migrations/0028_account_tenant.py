from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("reconcile", "0027_account_gate"),
    ]

    operations = [
        migrations.CreateModel(
            name="AccountTenant",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("provider", models.CharField(max_length=60)),
                ("account", models.CharField(blank=True, max_length=200)),
                ("tenant", models.CharField(blank=True, max_length=200)),
            ],
            options={
                "abstract": False,
                "default_permissions": (),
            },
        ),
        migrations.AddIndex(
            model_name="accounttenant",
            index=models.Index(fields=["provider", "account", "tenant"], name="reconcile_account_tenants"),
        ),
        migrations.AddIndex(
            model_name="accounttenant",
            index=models.Index(fields=["tenant", "provider"], name="reconcile_tenant_accounts"),
        ),
    ]
