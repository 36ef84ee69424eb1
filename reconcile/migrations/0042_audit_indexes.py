from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("reconcile", "0041_mail_preferences"),
    ]

    operations = [
        migrations.AddIndex(
            model_name="auditentry",
            index=models.Index(fields=["incident_id"], name="reconcile_audit_incident"),
        ),
        migrations.AddIndex(
            model_name="auditentry",
            index=models.Index(fields=["target"], name="reconcile_audit_target"),
        ),
    ]
