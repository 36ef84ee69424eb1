from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("reconcile", "0007_case_summary_code"),
    ]

    operations = [
        migrations.AddField(
            model_name="evidence",
            name="reason_code",
            field=models.JSONField(blank=True, null=True),
        ),
    ]
