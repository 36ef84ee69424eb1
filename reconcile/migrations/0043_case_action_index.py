from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("reconcile", "0042_audit_indexes"),
    ]

    operations = [
        migrations.AddIndex(
            model_name="case",
            index=models.Index(
                condition=models.Q(("closed_at", None)), fields=["next_action"], name="reconcile_case_action"
            ),
        ),
    ]
