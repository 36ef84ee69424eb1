from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("reconcile", "0012_long_name_in_case"),
    ]

    operations = [
        migrations.AlterField(
            model_name="statement",
            name="operation",
            field=models.CharField(blank=True, max_length=130),
        ),
    ]
