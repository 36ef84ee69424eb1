from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("reconcile", "0035_bookmark")]

    operations = [
        migrations.CreateModel(
            name="SearchTerm",
            fields=[
                (
                    "pk",
                    models.CompositePrimaryKey(
                        "term", "operation_id", blank=True, editable=False, primary_key=True, serialize=False
                    ),
                ),
                ("term", models.BinaryField()),
                ("operation_id", models.BigIntegerField()),
                ("tenant_code", models.IntegerField(null=True)),
            ],
            options={
                "abstract": False,
                "default_permissions": (),
                "indexes": [
                    models.Index(fields=["operation_id"], name="reconcile_term_operation"),
                    models.Index(
                        condition=models.Q(("tenant_code__isnull", False)),
                        fields=["tenant_code", "term", "operation_id"],
                        name="reconcile_term_tenant",
                    ),
                ],
            },
        ),
    ]
