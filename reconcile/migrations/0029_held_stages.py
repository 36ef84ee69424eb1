from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("reconcile", "0028_account_tenant"),
    ]

    operations = [
        migrations.AddIndex(
            model_name="stage",
            index=models.Index(
                condition=models.Q(("lane__in", ["held", "held-bulk", "held-remote"])),
                fields=["provider", "account", "lane", "step", "due_at"],
                name="reconcile_stage_held",
            ),
        ),
    ]
