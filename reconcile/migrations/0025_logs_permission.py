from django.db import migrations


class Migration(migrations.Migration):
    dependencies = [
        ("reconcile", "0024_override"),
    ]

    operations = [
        migrations.AlterModelOptions(
            name="profile",
            options={
                "default_permissions": (),
                "permissions": [
                    ("view", "Can see operations, cases, proposals and the audit trail"),
                    ("note", "Can write notes"),
                    ("look_up", "Can ask for a lookup"),
                    ("pause", "Can pause work and stop a proposal"),
                    ("resume", "Can resume paused work"),
                    ("cancel", "Can cancel work"),
                    ("triage", "Can take, acknowledge, snooze and close cases"),
                    ("assign", "Can assign cases to others"),
                    ("propose", "Can propose a repair"),
                    ("approve", "Can approve and reject proposals"),
                    ("reveal", "Can reveal a masked field"),
                    ("view_logs", "Can see tracebacks, addresses and error replies"),
                    ("hand_over", "Can change who is on call"),
                    ("administer", "Can manage users, roles and teams"),
                ],
            },
        ),
    ]
