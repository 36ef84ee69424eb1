from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("reconcile", "0011_long_name_in_incident"),
    ]

    operations = [
        migrations.AlterField(
            model_name="case",
            name="operation_name",
            field=models.CharField(blank=True, max_length=130),
        ),
    ]
