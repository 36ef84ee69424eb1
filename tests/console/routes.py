"""Every route in the `reconcile` namespace, every action on it, and who may use each."""

from dataclasses import dataclass, field
from datetime import timedelta

from django.core.files.uploadedfile import SimpleUploadedFile
from django.urls import reverse

from reconcile.console.lists.filters import QUEUE_VIEWS
from reconcile.db import clock
from tests.console.scene import statement_of
from tests.console.world import ROLES

OPERATORS = ("operator", "on-call")
ACTORS = (*OPERATORS, "approver")
MANAGERS = ("on-call", "administrator")
EVERY_TENANT = (*ROLES, "outsider")  # The outsider has every role, and only the tenant globex.

# These take no notice of a session. Each gives everyone the same status.
WITHOUT_A_SESSION = [
    ("asset", ["console.css"], "get", 200),
    ("sign-in", [], "get", 200),
    ("sign-in", [], "post", 200),
    ("sign-out", [], "get", 200),
    ("sign-out", [], "post", 302),
    ("health-live", [], "get", 200),
    ("health-ready", [], "get", 200),
    ("health-workers", [], "get", 503),
    ("metrics", [], "get", 404),
    ("api", ["operations"], "get", 401),
    ("api", ["operations"], "post", 401),
    ("webhook", ["mailer"], "post", 404),
    ("webhook-slash", ["mailer"], "post", 404),
    ("account-webhook", ["mailer", "acme"], "post", 404),
]


@dataclass
class Visit:
    method: str
    name: str
    args: tuple
    who: tuple
    data: dict = field(default_factory=dict)
    writes: bool = False

    def __call__(self, client):
        files = [value for value in self.data.values() if hasattr(value, "seek")]
        for file in files:
            file.seek(0)
        return getattr(client, self.method)(reverse(f"reconcile:{self.name}", args=self.args), self.data)


def get(name, *args, who=ROLES, **query):
    return Visit("get", name, args, who, query)


def post(name, /, *args, who, writes=True, **data):
    return Visit("post", name, args, who, data, writes)


def visits(s):
    """`s` is the scene."""
    payout_stage, people = s.payout.stages.get(), {role: user.pk for role, user in s.users.items()}
    lists = ("overview", "queue-csv", "selection", "incidents", "alerts", "operations", "operations-csv")
    lists += ("providers", "teams", "audit", "audit-csv", "preferences", "statements", "review", "inbox")
    tomorrow = f"{clock.now() + timedelta(days=1):%Y-%m-%dT%H:%M}"
    weekly = {"days": 7, "first_day": clock.now().date(), "changes_at": "09:00", "time_zone": "UTC"}
    a_while = {"starts_at": f"{clock.now():%Y-%m-%dT%H:%M}", "ends_at": tomorrow}
    plain = ("take", "acknowledge", "snooze-hour", "snooze-4", "snooze-day", "look-up")
    return [
        *(get(name, who=EVERY_TENANT) for name in lists),
        *(get("queue", who=EVERY_TENANT, view=view) for view in QUEUE_VIEWS),
        *(
            get("approvals", who=EVERY_TENANT, view=v)
            for v in ("inbox", "pending", "running", "draft", "ended")
        ),
        get("incidents", who=EVERY_TENANT, view="resolved"),
        get("audit", who=EVERY_TENANT, operation=s.report.id),
        get("search", who=EVERY_TENANT, q=payout_stage.reference),
        get("suggestions", who=EVERY_TENANT, q=payout_stage.reference),
        get("trends", who=EVERY_TENANT),
        get("account-trends", who=EVERY_TENANT, provider="bank"),
        get("team", s.team.id, who=EVERY_TENANT),
        get("unmatched"),
        get("restore", who=EVERY_TENANT),
        post("restore", who=OPERATORS, writes=False),
        *(get("case", case.id) for case in (s.case, s.finding)),
        get("incident", s.incident.id),
        *(get("operation", record.id) for record in (s.report, s.payout, s.charge, s.order)),
        *(get("proposal", proposal.id) for proposal in (s.draft, s.pending, s.running)),
        get("receipt", s.pending.id),
        get("amend", s.order.id, who=OPERATORS),
        post("amend", s.order.id, who=OPERATORS, seen=0, reason="Wrong.", **{"input.to": "other"}),
        get("abandon", s.order.id, who=OPERATORS),
        post("abandon", s.order.id, who=OPERATORS, reason="Unwanted."),
        get("record", payout_stage.id, who=OPERATORS),
        get("propose", who=OPERATORS, stage=s.stage.id),
        get("propose", who=OPERATORS, incident=s.incident.id),
        post("preferences", who=EVERY_TENANT, time_zone="Asia/Tokyo"),
        post("mail-preferences", who=EVERY_TENANT, topics="owner"),
        post("inbox", who=EVERY_TENANT, up_to=s.message.id),
        get("message", s.message.id, who=("approver",)),
        post("selection", who=ROLES, case=s.case.id),
        *(
            post("triage", who=ACTORS if do == "look-up" else OPERATORS, do=do, case=s.case.id)
            for do in plain
        ),
        post("triage", who=OPERATORS, do="snooze", case=s.case.id, until=tomorrow),
        post("triage", who=OPERATORS, do="wake", case=s.finding.id),
        post("triage", who=OPERATORS, do="close", case=s.case.id, note="Told by phone."),
        post("triage", who=("on-call",), do="assign", case=s.case.id, owner=people["on-call"]),
        post("case-note", s.finding.id, who=ACTORS, text="Seen."),
        post("incident-note", s.incident.id, who=ACTORS, text="Seen."),
        post("operation-note", s.report.id, who=ACTORS, text="Seen."),
        *(post("incident", s.incident.id, who=OPERATORS, do=do) for do in ("take", "acknowledge")),
        post("incident", s.incident.id, who=("on-call",), do="assign", owner=people["on-call"]),
        post("operation", s.stage.operation_id, who=ACTORS, do="look-up", stage=s.stage.id),
        post("operation", s.stage.operation_id, who=OPERATORS, do="cancel", reason="Withdrawn."),
        post("operation", s.stage.operation_id, who=OPERATORS, do="close", case=s.case.id, note="Told."),
        post("operation", s.payout.id, who=("on-call",), do="reveal", field="card"),
        post(
            "record",
            payout_stage.id,
            who=OPERATORS,
            outcome="done",
            evidence="Seen.",
            revision=payout_stage.revision,
        ),
        *(post("propose", who=OPERATORS, writes=False, do=do, case=s.case.id) for do in ("preview", "safe")),
        post("propose", who=OPERATORS, do="download", stage=s.stage.id),
        post("propose", who=OPERATORS, do="submit", stage=s.stage.id, shown=s.stage.id, digest=s.digest),
        get("cancel", who=(*OPERATORS, "outsider"), operation="receipt"),
        post("cancel", who=OPERATORS, writes=False, do="preview", case=s.case.id),
        post("cancel", who=OPERATORS, do="cancel", operation=s.stage.operation_id, reason="Withdrawn."),
        post("proposal", s.draft.id, who=OPERATORS, do="submit", digest=s.draft_digest),
        post("proposal", s.pending.id, who=("approver",), do="approve", digest=s.pending.digest),
        post("proposal", s.pending.id, who=("approver",), do="reject"),
        post("proposal", s.pending.id, who=("operator",), do="revoke"),
        post(
            "proposal",
            s.pending.id,
            who=("operator", "approver"),
            do="shrink",
            stage=s.pending.items.first().stage_id,
        ),
        post("proposal", s.running.id, who=ACTORS, do="stop"),
        post("pause", who=ACTORS, do="pause", scope="provider", target="mailer"),
        post("pause", who=ACTORS, do="pause", scope="record", target=s.report.id),
        post("pause", who=OPERATORS, do="resume", scope="provider", target="files"),
        post("teams", who=MANAGERS, name="billing"),
        *(
            post("team", s.team.id, who=MANAGERS, do=do, person=people["operator"])
            for do in ("hand-over", "remove", "escalate")
        ),
        post("team", s.team.id, who=MANAGERS, do="add", person=people["approver"]),
        post("team", s.spare_team.id, who=MANAGERS, do="rename", name="renamed"),
        post("team", s.spare_team.id, who=MANAGERS, do="delete"),
        get("hand-over", s.team.id, who=MANAGERS, person=people["operator"], move_cases="on"),
        get("rotation", s.spare_team.id, who=EVERY_TENANT),
        post("rotation", s.team.id, who=MANAGERS, do="save", people=people["operator"], **weekly),
        post("rotation", s.spare_team.id, who=MANAGERS, do="end"),
        post("rotation", s.spare_team.id, who=MANAGERS, do="override", person=people["on-call"], **a_while),
        post("rotation", s.spare_team.id, who=MANAGERS, do="remove-override", override=s.override.id),
        get("statement", s.statement.id),
        get("statement-report", s.statement.id),
        get("statement-mapping", s.statement.id, who=OPERATORS),
        post(
            "statements",
            who=OPERATORS,
            provider="bank",
            tenant="acme",
            file=SimpleUploadedFile("s.csv", statement_of("x")),
        ),
        post("statement-mapping", s.statement.id, who=OPERATORS),
        post("statement-match", s.statement.id, who=OPERATORS),
        post("statement-apply", s.statement.id, who=OPERATORS, digest=s.statement.digest),
        post("statement-delete", s.statement.id, who=OPERATORS, reason="Wrong month."),
        get("statement", s.applied.id),
        get("statement-withdraw", s.applied.id, who=OPERATORS),
        post("statement-withdraw", s.applied.id, who=OPERATORS, reason="Misread."),
        post("statement-forget", s.mapping.id, who=OPERATORS),
        get("withdraw-ruling", s.ruling.id, who=OPERATORS),
        post("withdraw-ruling", s.ruling.id, who=OPERATORS, reason="Mistaken."),
    ]
