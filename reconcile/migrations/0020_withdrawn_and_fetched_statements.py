from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("reconcile", "0019_evidence_weighing"),
    ]

    operations = [
        migrations.AddField(
            model_name="statement",
            name="day",
            field=models.DateField(blank=True, null=True),
        ),
        migrations.AddField(
            model_name="statement",
            name="save_options",
            field=models.BooleanField(blank=True, null=True),
        ),
        migrations.AddField(
            model_name="statement",
            name="withdrawn",
            field=models.JSONField(db_default={}, default=dict),
        ),
        migrations.AddField(
            model_name="statement",
            name="withdrawn_at",
            field=models.DateTimeField(blank=True, null=True),
        ),
        migrations.AddField(
            model_name="statement",
            name="withdrawn_by",
            field=models.CharField(blank=True, db_default="", max_length=200),
        ),
        migrations.AlterField(
            model_name="statement",
            name="state",
            field=models.CharField(
                choices=[
                    ("receiving", "Receiving"),
                    ("matching", "Matching"),
                    ("stopped", "Needs a choice"),
                    ("preview", "Preview"),
                    ("applying", "Applying"),
                    ("applied", "Applied"),
                    ("agreed", "Agreed"),
                    ("withdrawing", "Withdrawing"),
                    ("withdrawn", "Withdrawn"),
                ],
                default="receiving",
                max_length=12,
            ),
        ),
    ]
