from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("reconcile", "0010_long_name_in_operation"),
    ]

    operations = [
        migrations.AlterField(
            model_name="incident",
            name="operation_name",
            field=models.CharField(blank=True, max_length=130),
        ),
    ]
