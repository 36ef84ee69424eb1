import django.db.models.deletion
from django.conf import settings
from django.db import migrations, models


class Migration(migrations.Migration):
    initial = True
    dependencies = [
        ("auth", "0012_alter_user_first_name_max_length"),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]
    operations = [
        migrations.CreateModel(
            name="Allowance",
            fields=[
                ("caller", models.CharField(max_length=64, primary_key=True, serialize=False)),
                ("used", models.PositiveIntegerField()),
                ("ends", models.FloatField(db_index=True)),
            ],
            options={"default_permissions": ()},
        ),
        migrations.CreateModel(
            name="Claim",
            fields=[
                ("id", models.CharField(max_length=40, primary_key=True, serialize=False)),
                ("stage_id", models.BigIntegerField()),
                ("step", models.CharField(max_length=8)),
                ("attempt", models.PositiveIntegerField()),
                ("reference", models.CharField(max_length=200)),
                ("next_reference", models.CharField(blank=True, max_length=200)),
                ("began", models.FloatField(db_index=True)),
                ("lease", models.FloatField()),
                ("probe", models.BooleanField(default=False)),
                ("reports", models.JSONField(default=list)),
            ],
            options={"default_permissions": ()},
        ),
        migrations.CreateModel(
            name="Gate",
            fields=[
                ("provider", models.CharField(max_length=60, primary_key=True, serialize=False)),
                ("next_slot", models.FloatField(default=0)),
                ("next_bulk_slot", models.FloatField(default=0)),
                ("hold_until", models.FloatField(default=0)),
                ("failures", models.PositiveIntegerField(default=0)),
                ("opened_at", models.DateTimeField(blank=True, null=True)),
                ("probe_at", models.FloatField(default=0)),
                ("probes", models.PositiveIntegerField(default=0)),
                ("ramp", models.PositiveIntegerField(default=0)),
            ],
            options={"default_permissions": ()},
        ),
        migrations.CreateModel(
            name="Preference",
            fields=[
                (
                    "user",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        primary_key=True,
                        related_name="+",
                        serialize=False,
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
                ("theme", models.CharField(blank=True, max_length=8)),
                ("shortcuts", models.BooleanField(default=True)),
            ],
            options={"default_permissions": ()},
        ),
        migrations.CreateModel(
            name="UpkeepEntry",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("at", models.DateTimeField()),
                ("action", models.CharField(max_length=30)),
                ("actor", models.CharField(max_length=200)),
                ("target", models.CharField(blank=True, max_length=200)),
                ("summary", models.CharField(max_length=500)),
            ],
            options={"verbose_name_plural": "upkeep entries", "default_permissions": ()},
        ),
        migrations.CreateModel(
            name="Worker",
            fields=[
                ("name", models.CharField(max_length=100, primary_key=True, serialize=False)),
                ("lane", models.CharField(max_length=12)),
                ("handlers", models.JSONField(default=list)),
                ("started_at", models.DateTimeField()),
                ("seen_at", models.DateTimeField()),
                ("alive_until", models.DateTimeField()),
                ("swept_at", models.DateTimeField(blank=True, null=True)),
            ],
            options={"default_permissions": ()},
        ),
        migrations.CreateModel(
            name="Incident",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("cause", models.CharField(max_length=200)),
                ("collecting", models.BooleanField(default=True)),
                ("reason", models.CharField(max_length=40)),
                ("provider", models.CharField(blank=True, max_length=60)),
                ("operation_name", models.CharField(blank=True, max_length=60)),
                ("breaker_open", models.BooleanField(default=False)),
                ("team", models.CharField(max_length=100)),
                ("claimed", models.BooleanField(default=False)),
                ("opened_at", models.DateTimeField()),
                ("active_at", models.DateTimeField()),
                ("deadline", models.DateTimeField()),
                ("acknowledged_at", models.DateTimeField(blank=True, null=True)),
                ("escalated_at", models.DateTimeField(blank=True, null=True)),
                ("resolved_at", models.DateTimeField(blank=True, null=True)),
                ("level", models.PositiveIntegerField(default=1)),
                ("alert_due", models.BooleanField(default=True)),
                (
                    "owner",
                    models.ForeignKey(
                        blank=True,
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="+",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
            ],
            options={
                "default_permissions": (),
                "indexes": [
                    models.Index(
                        condition=models.Q(("resolved_at", None)),
                        fields=["opened_at"],
                        name="reconcile_incident_open",
                    ),
                    models.Index(
                        condition=models.Q(("alert_due", True)),
                        fields=["id"],
                        name="reconcile_incident_alert",
                    ),
                ],
                "constraints": [
                    models.UniqueConstraint(
                        condition=models.Q(("collecting", True)),
                        fields=("cause",),
                        name="reconcile_one_incident",
                    )
                ],
            },
        ),
        migrations.CreateModel(
            name="Installation",
            fields=[
                ("id", models.PositiveSmallIntegerField(default=1, primary_key=True, serialize=False)),
                ("environment", models.CharField(max_length=200)),
                ("marks", models.JSONField()),
                ("recorded_at", models.DateTimeField()),
            ],
            options={
                "default_permissions": (),
                "constraints": [
                    models.CheckConstraint(condition=models.Q(("id", 1)), name="reconcile_one_installation")
                ],
            },
        ),
        migrations.CreateModel(
            name="OperationRecord",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("identity", models.CharField(max_length=40)),
                ("name", models.CharField(max_length=60)),
                ("version", models.PositiveIntegerField()),
                ("tenant", models.CharField(blank=True, max_length=200)),
                ("key", models.CharField(max_length=200)),
                ("input", models.JSONField()),
                ("input_digest", models.CharField(max_length=40)),
                ("status", models.CharField(max_length=12)),
                ("team", models.CharField(blank=True, max_length=100)),
                ("lane", models.CharField(max_length=12)),
                ("batch", models.CharField(blank=True, max_length=200)),
                ("subject", models.CharField(blank=True, max_length=200)),
                ("adopted", models.BooleanField(default=False)),
                ("trace", models.CharField(blank=True, max_length=60)),
                ("created_at", models.DateTimeField()),
                ("expires_at", models.DateTimeField(blank=True, null=True)),
                ("settled_at", models.DateTimeField(blank=True, null=True)),
                ("erased_at", models.DateTimeField(blank=True, null=True)),
                ("purged_at", models.DateTimeField(blank=True, null=True)),
            ],
            options={
                "verbose_name": "operation",
                "db_table": "reconcile_operation",
                "default_permissions": (),
                "indexes": [
                    models.Index(fields=["key"], name="reconcile_op_key"),
                    models.Index(
                        condition=models.Q(("settled_at", None)), fields=["status"], name="reconcile_op_open"
                    ),
                    models.Index(
                        condition=models.Q(("purged_at", None), ("settled_at__isnull", False)),
                        fields=["settled_at"],
                        name="reconcile_op_settled",
                    ),
                    models.Index(
                        condition=models.Q(("erased_at", None), ("settled_at__isnull", False)),
                        fields=["settled_at"],
                        name="reconcile_op_unerased",
                    ),
                    models.Index(
                        condition=models.Q(("batch", ""), _negated=True),
                        fields=["batch", "id"],
                        name="reconcile_op_batch",
                    ),
                    models.Index(
                        condition=models.Q(("subject", ""), _negated=True),
                        fields=["subject"],
                        name="reconcile_op_subject",
                    ),
                ],
                "constraints": [
                    models.UniqueConstraint(fields=("identity",), name="reconcile_one_identity"),
                    models.CheckConstraint(
                        condition=models.Q(
                            (
                                "status__in",
                                ["pending", "unknown", "incomplete", "failed", "cancelled", "done"],
                            )
                        ),
                        name="reconcile_known_status",
                    ),
                    models.CheckConstraint(
                        condition=models.Q(
                            ("purged_at", None), ("settled_at__isnull", False), _connector="OR"
                        ),
                        name="reconcile_open_work_is_kept",
                    ),
                ],
            },
        ),
        migrations.CreateModel(
            name="AuditEntry",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("at", models.DateTimeField()),
                ("actor", models.CharField(max_length=200)),
                ("actor_pk", models.CharField(blank=True, max_length=64)),
                ("action", models.CharField(max_length=40)),
                ("tenant", models.CharField(blank=True, max_length=200, null=True)),
                ("case_id", models.BigIntegerField(blank=True, null=True)),
                ("incident_id", models.BigIntegerField(blank=True, null=True)),
                ("proposal_id", models.BigIntegerField(blank=True, db_index=True, null=True)),
                ("target", models.CharField(blank=True, max_length=300)),
                ("details", models.JSONField(default=dict)),
                (
                    "operation",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="audit",
                        to="reconcile.operationrecord",
                    ),
                ),
            ],
            options={
                "verbose_name_plural": "audit entries",
                "default_permissions": (),
                "indexes": [
                    models.Index(fields=["at"], name="reconcile_audit_at"),
                    models.Index(fields=["actor", "id"], name="reconcile_audit_actor"),
                    models.Index(fields=["tenant", "id"], name="reconcile_audit_tenant"),
                ],
            },
        ),
        migrations.CreateModel(
            name="Alert",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "kind",
                    models.CharField(
                        choices=[("opened", "Opened"), ("escalated", "Escalated"), ("resolved", "Resolved")],
                        max_length=12,
                    ),
                ),
                ("channel", models.CharField(max_length=12)),
                (
                    "status",
                    models.CharField(
                        choices=[
                            ("sending", "Sending"),
                            ("delivered", "Delivered"),
                            ("undelivered", "Undelivered"),
                        ],
                        default="sending",
                        max_length=12,
                    ),
                ),
                ("error", models.CharField(blank=True, max_length=500)),
                ("created_at", models.DateTimeField()),
                (
                    "incident",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="alerts",
                        to="reconcile.incident",
                    ),
                ),
                (
                    "operation",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to="reconcile.operationrecord",
                    ),
                ),
            ],
            options={"default_permissions": ()},
        ),
        migrations.CreateModel(
            name="Pause",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "scope",
                    models.CharField(
                        choices=[
                            ("provider", "Provider"),
                            ("operation", "Operation"),
                            ("batch", "Batch"),
                            ("record", "Record"),
                            ("restore", "Restore"),
                            ("look_first", "Look First"),
                        ],
                        max_length=12,
                    ),
                ),
                ("target", models.CharField(blank=True, max_length=270)),
                ("actor", models.CharField(blank=True, max_length=200)),
                ("reason", models.CharField(blank=True, max_length=500)),
                ("since", models.DateTimeField()),
                ("until", models.DateTimeField(blank=True, null=True)),
            ],
            options={
                "default_permissions": (),
                "constraints": [
                    models.UniqueConstraint(fields=("scope", "target"), name="reconcile_one_pause")
                ],
            },
        ),
        migrations.CreateModel(
            name="Profile",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("time_zone", models.CharField(blank=True, max_length=64)),
                ("language", models.CharField(blank=True, max_length=16)),
                ("tenants", models.JSONField(blank=True, null=True)),
                (
                    "user",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="+",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
            ],
            options={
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
                    ("hand_over", "Can change who is on call"),
                    ("administer", "Can manage users, roles and teams"),
                ],
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="Proposal",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("action", models.CharField(max_length=40)),
                ("params", models.JSONField(default=dict)),
                ("key", models.CharField(blank=True, max_length=200)),
                (
                    "state",
                    models.CharField(
                        choices=[
                            ("draft", "Draft"),
                            ("pending", "Pending"),
                            ("running", "Running"),
                            ("done", "Done"),
                            ("stopped", "Stopped"),
                            ("rejected", "Rejected"),
                            ("revoked", "Revoked"),
                            ("expired", "Expired"),
                            ("void", "Void"),
                        ],
                        max_length=12,
                    ),
                ),
                ("tenant", models.CharField(blank=True, max_length=200, null=True)),
                ("operation_names", models.JSONField(default=list)),
                ("count", models.PositiveIntegerField(default=0)),
                ("totals", models.JSONField(default=dict)),
                ("risk", models.CharField(max_length=16)),
                ("digest", models.CharField(blank=True, max_length=64)),
                ("requires", models.JSONField(default=list)),
                ("reason", models.TextField(blank=True)),
                ("proposer_name", models.CharField(blank=True, max_length=200)),
                ("created_at", models.DateTimeField()),
                ("submitted_at", models.DateTimeField(blank=True, null=True)),
                ("approved_at", models.DateTimeField(blank=True, null=True)),
                ("expires_at", models.DateTimeField(blank=True, null=True)),
                ("ended_at", models.DateTimeField(blank=True, null=True)),
                ("ended_by", models.CharField(blank=True, max_length=200)),
                ("ended_why", models.CharField(blank=True, max_length=500)),
                ("ended_note", models.TextField(blank=True)),
                (
                    "operation",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="proposals",
                        to="reconcile.operationrecord",
                    ),
                ),
                (
                    "proposer",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="+",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
            ],
            options={
                "default_permissions": (),
                "indexes": [models.Index(fields=["state", "expires_at"], name="reconcile_proposal_state")],
                "constraints": [
                    models.UniqueConstraint(
                        condition=models.Q(("state", "draft")),
                        fields=("operation",),
                        name="reconcile_one_draft",
                    ),
                    models.UniqueConstraint(
                        condition=models.Q(
                            ("state__in", ("draft", "pending", "running")),
                            models.Q(("key", ""), _negated=True),
                        ),
                        fields=("action", "key"),
                        name="reconcile_one_open_action",
                    ),
                ],
            },
        ),
        migrations.CreateModel(
            name="Approval",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("approver_name", models.CharField(max_length=200)),
                ("digest", models.CharField(max_length=64)),
                ("at", models.DateTimeField()),
                (
                    "approver",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="+",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
                (
                    "proposal",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="approvals",
                        to="reconcile.proposal",
                    ),
                ),
            ],
            options={
                "default_permissions": (),
                "constraints": [
                    models.UniqueConstraint(
                        fields=("proposal", "approver"), name="reconcile_one_approval_each"
                    )
                ],
            },
        ),
        migrations.CreateModel(
            name="SavedMapping",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("provider", models.CharField(max_length=60)),
                ("tenant", models.CharField(blank=True, max_length=200)),
                ("signature", models.CharField(max_length=64)),
                ("options", models.JSONField()),
                ("saved_by", models.CharField(max_length=200)),
            ],
            options={
                "default_permissions": (),
                "constraints": [
                    models.UniqueConstraint(
                        fields=("provider", "tenant", "signature"), name="reconcile_one_mapping"
                    )
                ],
            },
        ),
        migrations.CreateModel(
            name="Stage",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("name", models.CharField(max_length=60)),
                ("position", models.PositiveSmallIntegerField()),
                ("after", models.CharField(blank=True, max_length=2000)),
                ("handler", models.CharField(max_length=200)),
                ("provider", models.CharField(blank=True, max_length=60)),
                ("account", models.CharField(blank=True, max_length=200)),
                ("tenant", models.CharField(blank=True, max_length=200)),
                ("amount", models.BigIntegerField(blank=True, null=True)),
                ("currency", models.CharField(blank=True, max_length=3)),
                ("reference", models.CharField(max_length=200)),
                ("provider_ref", models.CharField(blank=True, max_length=200)),
                ("state", models.CharField(max_length=12)),
                ("concern", models.CharField(blank=True, max_length=20)),
                ("troubled", models.BooleanField(default=False)),
                ("revision", models.PositiveIntegerField(default=0)),
                ("known", models.JSONField(default=dict)),
                ("result", models.JSONField(default=dict)),
                ("last_error", models.CharField(blank=True, max_length=500)),
                ("changed_at", models.DateTimeField()),
                ("lane", models.CharField(max_length=12)),
                ("step", models.CharField(blank=True, max_length=8)),
                ("due_at", models.DateTimeField(blank=True, null=True)),
                ("leased_until", models.DateTimeField(blank=True, null=True)),
                ("review_at", models.DateTimeField(blank=True, null=True)),
                (
                    "operation",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="stages",
                        to="reconcile.operationrecord",
                    ),
                ),
            ],
            options={
                "default_permissions": (),
                "indexes": [
                    models.Index(
                        condition=models.Q(("due_at__isnull", False)),
                        fields=["lane", "provider", "due_at"],
                        name="reconcile_stage_due",
                    ),
                    models.Index(
                        condition=models.Q(("due_at__isnull", False)),
                        fields=["lane", "provider", "tenant", "due_at"],
                        name="reconcile_stage_turn",
                    ),
                    models.Index(
                        condition=models.Q(("leased_until__isnull", False)),
                        fields=["leased_until"],
                        name="reconcile_stage_lease",
                    ),
                    models.Index(
                        condition=models.Q(("review_at__isnull", False)),
                        fields=["review_at"],
                        name="reconcile_stage_review",
                    ),
                    models.Index(fields=["reference"], name="reconcile_stage_reference"),
                    models.Index(
                        condition=models.Q(("provider_ref", ""), _negated=True),
                        fields=["provider_ref"],
                        name="reconcile_stage_their_ref",
                    ),
                    models.Index(
                        condition=models.Q(("state__in", ["accepted", "unknown", "missing", "failed"])),
                        fields=["state", "changed_at"],
                        name="reconcile_stage_unsettled",
                    ),
                    models.Index(
                        condition=models.Q(("concern", ""), _negated=True),
                        fields=["concern"],
                        name="reconcile_stage_concern",
                    ),
                ],
                "constraints": [
                    models.UniqueConstraint(fields=("operation", "name"), name="reconcile_one_stage"),
                    models.CheckConstraint(
                        condition=models.Q(
                            (
                                "state__in",
                                [
                                    "waiting",
                                    "ready",
                                    "sending",
                                    "accepted",
                                    "unknown",
                                    "done",
                                    "missing",
                                    "failed",
                                    "cancelled",
                                ],
                            )
                        ),
                        name="reconcile_known_state",
                    ),
                    models.CheckConstraint(
                        condition=models.Q(
                            models.Q(("state", "sending"), _negated=True),
                            ("leased_until__isnull", False),
                            _connector="OR",
                        ),
                        name="reconcile_sending_has_lease",
                    ),
                    models.CheckConstraint(
                        condition=models.Q(
                            models.Q(("due_at", None), ("step", "")),
                            models.Q(
                                models.Q(("step", ""), _negated=True),
                                ("due_at__isnull", False),
                                ("leased_until", None),
                            ),
                            _connector="OR",
                        ),
                        name="reconcile_step_is_due_and_free",
                    ),
                    models.CheckConstraint(
                        condition=models.Q(
                            models.Q(("step", "send"), _negated=True),
                            ("state__in", ["ready", "unknown", "missing", "failed"]),
                            _connector="OR",
                        ),
                        name="reconcile_no_send_after_effect",
                    ),
                ],
            },
        ),
        migrations.CreateModel(
            name="Item",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("stage_name", models.CharField(max_length=60)),
                ("tenant", models.CharField(blank=True, max_length=200)),
                ("provider", models.CharField(blank=True, max_length=60)),
                ("amount", models.BigIntegerField(blank=True, null=True)),
                ("currency", models.CharField(blank=True, max_length=3)),
                ("revision", models.PositiveIntegerField()),
                ("state_before", models.CharField(max_length=12)),
                ("risk", models.CharField(max_length=16)),
                ("risk_why", models.CharField(blank=True, max_length=20)),
                (
                    "status",
                    models.CharField(
                        choices=[
                            ("waiting", "Waiting"),
                            ("granted", "Granted"),
                            ("sent", "Sent"),
                            ("done", "Done"),
                            ("accepted", "Accepted"),
                            ("recorded", "Recorded"),
                            ("failed", "Failed"),
                            ("dropped", "Dropped"),
                        ],
                        max_length=12,
                    ),
                ),
                ("why", models.CharField(blank=True, max_length=500)),
                ("state_after", models.CharField(blank=True, max_length=12)),
                ("trouble", models.BooleanField(default=False)),
                ("granted_at", models.DateTimeField(blank=True, null=True)),
                ("ended_at", models.DateTimeField(blank=True, null=True)),
                (
                    "operation",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to="reconcile.operationrecord",
                    ),
                ),
                (
                    "proposal",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="items",
                        to="reconcile.proposal",
                    ),
                ),
                (
                    "stage",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="items",
                        to="reconcile.stage",
                    ),
                ),
            ],
            options={
                "default_permissions": (),
                "indexes": [
                    models.Index(fields=["proposal", "status", "operation"], name="reconcile_item_status")
                ],
                "constraints": [
                    models.UniqueConstraint(
                        condition=models.Q(("ended_at", None)),
                        fields=("stage",),
                        name="reconcile_one_open_proposal",
                    ),
                    models.CheckConstraint(
                        condition=models.Q(
                            models.Q(("ended_at", None), ("status__in", ["waiting", "granted", "sent"])),
                            models.Q(
                                ("ended_at__isnull", False),
                                models.Q(("status__in", ["waiting", "granted", "sent"]), _negated=True),
                            ),
                            _connector="OR",
                        ),
                        name="reconcile_item_ends_with_receipt",
                    ),
                ],
            },
        ),
        migrations.CreateModel(
            name="Evidence",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("at", models.DateTimeField()),
                ("source", models.CharField(max_length=12)),
                ("kind", models.CharField(max_length=20)),
                ("attempt", models.PositiveIntegerField(default=0)),
                ("reference", models.CharField(max_length=200)),
                ("provider_ref", models.CharField(blank=True, max_length=200)),
                ("request_id", models.CharField(blank=True, max_length=200)),
                ("reason", models.CharField(blank=True, max_length=500)),
                ("details", models.JSONField(default=dict)),
                ("actor", models.CharField(blank=True, max_length=200)),
                ("token", models.CharField(blank=True, max_length=200)),
                ("took_ms", models.PositiveIntegerField(blank=True, null=True)),
                ("state_before", models.CharField(max_length=12)),
                ("state_after", models.CharField(max_length=12)),
                (
                    "stage",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="evidence",
                        to="reconcile.stage",
                    ),
                ),
            ],
            options={
                "verbose_name_plural": "evidence",
                "default_permissions": (),
                "indexes": [
                    models.Index(fields=["at"], name="reconcile_evidence_at"),
                    models.Index(
                        condition=models.Q(("request_id", ""), _negated=True),
                        fields=["request_id"],
                        name="reconcile_evidence_request",
                    ),
                ],
                "constraints": [
                    models.UniqueConstraint(
                        condition=models.Q(("token", ""), _negated=True),
                        fields=("stage", "token"),
                        name="reconcile_evidence_taken_once",
                    )
                ],
            },
        ),
        migrations.CreateModel(
            name="Case",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("key", models.CharField(blank=True, max_length=200)),
                ("reason", models.CharField(max_length=40)),
                ("next_action", models.CharField(max_length=40)),
                ("summary", models.CharField(blank=True, max_length=500)),
                ("details", models.JSONField(default=dict)),
                ("tenant", models.CharField(blank=True, max_length=200)),
                ("operation_name", models.CharField(blank=True, max_length=60)),
                ("stage_name", models.CharField(blank=True, max_length=60)),
                ("state", models.CharField(blank=True, max_length=12)),
                ("provider", models.CharField(blank=True, max_length=60)),
                ("amount", models.BigIntegerField(blank=True, null=True)),
                ("currency", models.CharField(blank=True, max_length=3)),
                ("team", models.CharField(max_length=100)),
                (
                    "routing",
                    models.CharField(
                        choices=[
                            ("person", "Person"),
                            ("on_call", "On Call"),
                            ("escalation", "Escalation"),
                            ("fallback", "Fallback"),
                        ],
                        max_length=12,
                    ),
                ),
                ("opened_at", models.DateTimeField()),
                ("deadline", models.DateTimeField()),
                ("acknowledged_at", models.DateTimeField(blank=True, null=True)),
                ("snoozed_until", models.DateTimeField(blank=True, null=True)),
                ("escalated_at", models.DateTimeField(blank=True, null=True)),
                ("closed_at", models.DateTimeField(blank=True, null=True)),
                ("closed_by", models.CharField(blank=True, max_length=200)),
                (
                    "resolution",
                    models.CharField(
                        blank=True,
                        choices=[
                            ("done", "Done"),
                            ("cancelled", "Cancelled"),
                            ("cleared", "Cleared"),
                            ("accepted_unknown", "Accepted Unknown"),
                            ("reviewed", "Reviewed"),
                        ],
                        max_length=20,
                    ),
                ),
                (
                    "owner",
                    models.ForeignKey(
                        blank=True,
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="+",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
                (
                    "incident",
                    models.ForeignKey(
                        blank=True,
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="cases",
                        to="reconcile.incident",
                    ),
                ),
                (
                    "operation",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="cases",
                        to="reconcile.operationrecord",
                    ),
                ),
                (
                    "stage",
                    models.ForeignKey(
                        blank=True,
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="cases",
                        to="reconcile.stage",
                    ),
                ),
            ],
            options={
                "default_permissions": (),
                "indexes": [
                    models.Index(
                        condition=models.Q(("closed_at", None)),
                        fields=["deadline"],
                        name="reconcile_case_deadline",
                    ),
                    models.Index(
                        condition=models.Q(("closed_at", None)),
                        fields=["owner", "deadline"],
                        name="reconcile_case_owner",
                    ),
                    models.Index(
                        condition=models.Q(("closed_at", None)),
                        fields=["team", "deadline"],
                        name="reconcile_case_team",
                    ),
                    models.Index(
                        condition=models.Q(("closed_at", None)),
                        fields=["tenant", "deadline"],
                        name="reconcile_case_tenant",
                    ),
                    models.Index(
                        condition=models.Q(("closed_at", None)),
                        fields=["incident"],
                        name="reconcile_case_incident",
                    ),
                    models.Index(fields=["opened_at"], name="reconcile_case_opened"),
                    models.Index(
                        condition=models.Q(("closed_at", None), _negated=True),
                        fields=["closed_at"],
                        name="reconcile_case_closed",
                    ),
                ],
                "constraints": [
                    models.UniqueConstraint(
                        condition=models.Q(("closed_at", None)),
                        fields=("stage",),
                        name="reconcile_one_open_case",
                    ),
                    models.UniqueConstraint(
                        condition=models.Q(("key", ""), _negated=True),
                        fields=("key",),
                        name="reconcile_one_finding",
                    ),
                    models.CheckConstraint(
                        condition=models.Q(("team", ""), _negated=True), name="reconcile_case_has_team"
                    ),
                    models.CheckConstraint(
                        condition=models.Q(
                            models.Q(("closed_at", None), ("resolution", "")),
                            models.Q(
                                ("closed_at__isnull", False), models.Q(("resolution", ""), _negated=True)
                            ),
                            _connector="OR",
                        ),
                        name="reconcile_closed_says_how",
                    ),
                ],
            },
        ),
        migrations.CreateModel(
            name="Attempt",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("number", models.PositiveIntegerField()),
                ("reference", models.CharField(max_length=200)),
                ("started_at", models.DateTimeField()),
                ("worker", models.CharField(max_length=100)),
                ("grant", models.CharField(blank=True, max_length=100)),
                (
                    "stage",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="attempts",
                        to="reconcile.stage",
                    ),
                ),
            ],
            options={
                "default_permissions": (),
                "constraints": [
                    models.UniqueConstraint(fields=("stage", "number"), name="reconcile_one_marker"),
                    models.UniqueConstraint(
                        condition=models.Q(("grant", ""), _negated=True),
                        fields=("stage", "grant"),
                        name="reconcile_grant_used_once",
                    ),
                ],
            },
        ),
        migrations.CreateModel(
            name="Alias",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("value", models.CharField(db_index=True, max_length=200)),
                ("reference", models.CharField(max_length=200)),
                (
                    "stage",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="aliases",
                        to="reconcile.stage",
                    ),
                ),
            ],
            options={"default_permissions": ()},
        ),
        migrations.CreateModel(
            name="Statement",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("name", models.CharField(max_length=200)),
                ("provider", models.CharField(max_length=60)),
                ("tenant", models.CharField(blank=True, max_length=200)),
                ("operation", models.CharField(blank=True, max_length=60)),
                ("period_start", models.DateTimeField(blank=True, null=True)),
                ("period_end", models.DateTimeField(blank=True, null=True)),
                ("options", models.JSONField(default=dict)),
                ("size", models.BigIntegerField(default=0)),
                ("has_file", models.BooleanField(default=False)),
                ("created_by", models.CharField(max_length=200)),
                ("created_at", models.DateTimeField()),
                (
                    "state",
                    models.CharField(
                        choices=[
                            ("receiving", "Receiving"),
                            ("matching", "Matching"),
                            ("stopped", "Needs a choice"),
                            ("preview", "Preview"),
                            ("applying", "Applying"),
                            ("applied", "Applied"),
                        ],
                        default="receiving",
                        max_length=12,
                    ),
                ),
                ("run", models.PositiveIntegerField(default=0)),
                ("job", models.CharField(blank=True, max_length=200)),
                ("done", models.PositiveIntegerField(default=0)),
                ("total", models.PositiveIntegerField(default=0)),
                ("header", models.JSONField(default=dict)),
                ("problem", models.JSONField(default=dict)),
                ("summary", models.JSONField(default=dict)),
                ("digest", models.CharField(blank=True, max_length=64)),
                ("applied", models.JSONField(default=dict)),
                ("applied_by", models.CharField(blank=True, max_length=200)),
                ("applied_at", models.DateTimeField(blank=True, null=True)),
                ("pruned", models.BooleanField(default=False)),
            ],
            options={
                "default_permissions": (),
                "indexes": [
                    models.Index(
                        condition=models.Q(("pruned", False)),
                        fields=["created_at"],
                        name="reconcile_statement_kept",
                    )
                ],
            },
        ),
        migrations.CreateModel(
            name="StatementPart",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("kind", models.CharField(max_length=16)),
                ("run", models.PositiveIntegerField()),
                ("number", models.PositiveIntegerField()),
                ("data", models.BinaryField()),
                (
                    "statement",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="parts",
                        to="reconcile.statement",
                    ),
                ),
            ],
            options={
                "default_permissions": (),
                "constraints": [
                    models.UniqueConstraint(
                        fields=("statement", "kind", "run", "number"), name="reconcile_one_statement_part"
                    )
                ],
            },
        ),
        migrations.CreateModel(
            name="Team",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("name", models.CharField(max_length=100, unique=True)),
                ("on_call_since", models.DateTimeField(blank=True, null=True)),
                (
                    "escalate_to",
                    models.ForeignKey(
                        blank=True,
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="+",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
                (
                    "on_call",
                    models.ForeignKey(
                        blank=True,
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="+",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
            ],
            options={"ordering": ["name"], "default_permissions": ()},
        ),
        migrations.CreateModel(
            name="Note",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("tenant", models.CharField(blank=True, max_length=200, null=True)),
                ("author", models.CharField(max_length=200)),
                ("at", models.DateTimeField()),
                ("text", models.TextField(blank=True)),
                (
                    "case",
                    models.ForeignKey(
                        blank=True,
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="notes",
                        to="reconcile.case",
                    ),
                ),
                (
                    "incident",
                    models.ForeignKey(
                        blank=True,
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="notes",
                        to="reconcile.incident",
                    ),
                ),
                (
                    "operation",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="notes",
                        to="reconcile.operationrecord",
                    ),
                ),
                (
                    "team",
                    models.ForeignKey(
                        blank=True,
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="notes",
                        to="reconcile.team",
                    ),
                ),
            ],
            options={"default_permissions": ()},
        ),
        migrations.CreateModel(
            name="Membership",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "user",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="+",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
                (
                    "team",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="memberships",
                        to="reconcile.team",
                    ),
                ),
            ],
            options={
                "default_permissions": (),
                "constraints": [
                    models.UniqueConstraint(fields=("team", "user"), name="reconcile_one_membership")
                ],
            },
        ),
        migrations.CreateModel(
            name="Token",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("name", models.CharField(max_length=60)),
                ("digest", models.CharField(max_length=64, unique=True)),
                ("hint", models.CharField(max_length=12)),
                ("scopes", models.JSONField()),
                ("operations", models.JSONField(blank=True, null=True)),
                ("tenants", models.JSONField(blank=True, null=True)),
                ("created_at", models.DateTimeField()),
                ("expires_at", models.DateTimeField(blank=True, null=True)),
                ("revoked_at", models.DateTimeField(blank=True, null=True)),
                ("used_at", models.DateTimeField(blank=True, null=True)),
                (
                    "owner",
                    models.ForeignKey(
                        blank=True,
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="+",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
            ],
            options={
                "default_permissions": (),
                "constraints": [
                    models.UniqueConstraint(
                        condition=models.Q(("revoked_at", None)),
                        fields=("name",),
                        name="reconcile_one_token_name",
                    )
                ],
            },
        ),
        migrations.CreateModel(
            name="WebhookEvent",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("provider", models.CharField(max_length=60)),
                ("event_id", models.CharField(max_length=200)),
                ("type", models.CharField(blank=True, max_length=200)),
                ("reference", models.CharField(blank=True, max_length=200)),
                ("provider_ref", models.CharField(blank=True, max_length=200)),
                ("outcome", models.JSONField(default=dict)),
                (
                    "status",
                    models.CharField(
                        choices=[
                            ("pending", "Pending"),
                            ("applied", "Applied"),
                            ("ignored", "Ignored"),
                            ("unmatched", "Unmatched"),
                        ],
                        max_length=12,
                    ),
                ),
                ("note", models.CharField(blank=True, max_length=200)),
                ("received_at", models.DateTimeField(db_index=True)),
                ("retry_at", models.DateTimeField(blank=True, null=True)),
                (
                    "stage",
                    models.ForeignKey(
                        blank=True,
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="webhook_events",
                        to="reconcile.stage",
                    ),
                ),
            ],
            options={
                "default_permissions": (),
                "indexes": [
                    models.Index(
                        condition=models.Q(("retry_at__isnull", False)),
                        fields=["retry_at"],
                        name="reconcile_event_due",
                    ),
                    models.Index(
                        condition=models.Q(("status", "unmatched")),
                        fields=["provider", "received_at"],
                        name="reconcile_event_unmatched",
                    ),
                ],
                "constraints": [
                    models.UniqueConstraint(fields=("provider", "event_id"), name="reconcile_one_event")
                ],
            },
        ),
    ]
