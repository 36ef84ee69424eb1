from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("reconcile", "0002_versioned_facts"),
    ]

    operations = [
        migrations.AddField(
            model_name="item",
            name="grounds",
            field=models.JSONField(db_default=[], default=list),
        ),
    ]
