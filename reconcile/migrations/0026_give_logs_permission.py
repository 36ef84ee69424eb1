from typing import Any

from django.db import migrations, router

NAME = "Can see tracebacks, addresses and error replies"


def give_to_those_who_repair(apps: Any, schema_editor: Any) -> None:
    """Groups that work on cases or approve repairs get it, once. A new installation has none yet."""
    using, group = schema_editor.connection.alias, apps.get_model("auth", "Group")
    if not router.allow_migrate_model(using, group):
        return
    permissions = apps.get_model("auth", "Permission").objects.using(using)
    held = permissions.filter(
        content_type__app_label="reconcile", content_type__model="profile", codename__in=["triage", "approve"]
    )
    for each in group.objects.using(using).filter(permissions__in=held).distinct():
        new, _created = permissions.get_or_create(
            content_type_id=held[0].content_type_id, codename="view_logs", defaults={"name": NAME}
        )
        each.permissions.add(new)


class Migration(migrations.Migration):
    dependencies = [
        ("auth", "0012_alter_user_first_name_max_length"),
        ("contenttypes", "0002_remove_content_type_name"),
        ("reconcile", "0025_logs_permission"),
    ]

    operations = [migrations.RunPython(give_to_those_who_repair, migrations.RunPython.noop)]
