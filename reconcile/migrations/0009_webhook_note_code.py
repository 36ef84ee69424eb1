from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("reconcile", "0008_evidence_reason_code"),
    ]

    operations = [
        migrations.AddField(
            model_name="webhookevent",
            name="note_code",
            field=models.JSONField(blank=True, null=True),
        ),
    ]
