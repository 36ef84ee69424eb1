import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):
    initial = True

    dependencies = []

    operations = [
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
            options={
                "default_permissions": (),
            },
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
            options={
                "default_permissions": (),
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
            options={
                "default_permissions": (),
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
            },
        ),
        migrations.AddIndex(
            model_name="stage",
            index=models.Index(
                condition=models.Q(("due_at__isnull", False)),
                fields=["lane", "provider", "due_at"],
                name="reconcile_stage_due",
            ),
        ),
        migrations.AddIndex(
            model_name="stage",
            index=models.Index(
                condition=models.Q(("due_at__isnull", False)),
                fields=["lane", "provider", "tenant", "due_at"],
                name="reconcile_stage_turn",
            ),
        ),
        migrations.AddIndex(
            model_name="stage",
            index=models.Index(
                condition=models.Q(("leased_until__isnull", False)),
                fields=["leased_until"],
                name="reconcile_stage_lease",
            ),
        ),
        migrations.AddIndex(
            model_name="stage",
            index=models.Index(
                condition=models.Q(("review_at__isnull", False)),
                fields=["review_at"],
                name="reconcile_stage_review",
            ),
        ),
        migrations.AddIndex(
            model_name="stage",
            index=models.Index(fields=["reference"], name="reconcile_stage_reference"),
        ),
        migrations.AddIndex(
            model_name="stage",
            index=models.Index(
                condition=models.Q(("provider_ref", ""), _negated=True),
                fields=["provider_ref"],
                name="reconcile_stage_their_ref",
            ),
        ),
        migrations.AddIndex(
            model_name="stage",
            index=models.Index(
                condition=models.Q(("state__in", ["accepted", "unknown", "missing", "failed"])),
                fields=["state", "changed_at"],
                name="reconcile_stage_unsettled",
            ),
        ),
        migrations.AddIndex(
            model_name="stage",
            index=models.Index(
                condition=models.Q(("concern", ""), _negated=True),
                fields=["concern"],
                name="reconcile_stage_concern",
            ),
        ),
        migrations.AddConstraint(
            model_name="stage",
            constraint=models.UniqueConstraint(fields=("operation", "name"), name="reconcile_one_stage"),
        ),
        migrations.AddConstraint(
            model_name="stage",
            constraint=models.CheckConstraint(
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
        ),
        migrations.AddConstraint(
            model_name="stage",
            constraint=models.CheckConstraint(
                condition=models.Q(
                    models.Q(("state", "sending"), _negated=True),
                    ("leased_until__isnull", False),
                    _connector="OR",
                ),
                name="reconcile_sending_has_lease",
            ),
        ),
        migrations.AddConstraint(
            model_name="stage",
            constraint=models.CheckConstraint(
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
        ),
        migrations.AddConstraint(
            model_name="stage",
            constraint=models.CheckConstraint(
                condition=models.Q(
                    models.Q(("step", "send"), _negated=True),
                    ("state__in", ["ready", "unknown", "missing", "failed"]),
                    _connector="OR",
                ),
                name="reconcile_no_send_after_effect",
            ),
        ),
        migrations.AddIndex(
            model_name="evidence",
            index=models.Index(fields=["at"], name="reconcile_evidence_at"),
        ),
        migrations.AddIndex(
            model_name="evidence",
            index=models.Index(
                condition=models.Q(("request_id", ""), _negated=True),
                fields=["request_id"],
                name="reconcile_evidence_request",
            ),
        ),
        migrations.AddConstraint(
            model_name="evidence",
            constraint=models.UniqueConstraint(
                condition=models.Q(("token", ""), _negated=True),
                fields=("stage", "token"),
                name="reconcile_evidence_taken_once",
            ),
        ),
        migrations.AddConstraint(
            model_name="attempt",
            constraint=models.UniqueConstraint(fields=("stage", "number"), name="reconcile_one_marker"),
        ),
        migrations.AddConstraint(
            model_name="attempt",
            constraint=models.UniqueConstraint(
                condition=models.Q(("grant", ""), _negated=True),
                fields=("stage", "grant"),
                name="reconcile_grant_used_once",
            ),
        ),
        migrations.AddIndex(
            model_name="webhookevent",
            index=models.Index(
                condition=models.Q(("retry_at__isnull", False)),
                fields=["retry_at"],
                name="reconcile_event_due",
            ),
        ),
        migrations.AddIndex(
            model_name="webhookevent",
            index=models.Index(
                condition=models.Q(("status", "unmatched")),
                fields=["provider", "received_at"],
                name="reconcile_event_unmatched",
            ),
        ),
        migrations.AddConstraint(
            model_name="webhookevent",
            constraint=models.UniqueConstraint(fields=("provider", "event_id"), name="reconcile_one_event"),
        ),
    ]
