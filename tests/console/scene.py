"""One of everything that a route can be about. All of it belongs to the tenant acme."""

from datetime import time, timedelta
from types import SimpleNamespace

from django.contrib.auth.models import User

from reconcile.access import roles
from reconcile.cases import controls, findings, notes, rotations, teams, triage
from reconcile.db import clock
from reconcile.models.messages import Alert, Message
from reconcile.models.proposals import Proposal
from reconcile.models.rotations import Override
from reconcile.models.statements import SavedMapping
from reconcile.models.webhooks import WebhookEvent
from reconcile.proposals import approvals, closing, preview, proposing
from reconcile.statements import service
from reconcile.statements.finder import Scope

MARKUP = "<i a=\"'>"
PRIVATE = f"=top-secret{MARKUP}"  # In all of acme's text. It is markup, and a formula.
SHARED = f"Yy{MARKUP}"  # In text that belongs to no tenant.


def statement_of(*references):
    rows = "".join(f"{ref},po_{n},succeeded,1250.00,USD\n" for n, ref in enumerate(references))
    return f"reference,provider_ref,status,amount,currency\n{rows}".encode()


def build(world, suffix=""):
    users, text = world.users, PRIVATE + suffix
    operator = users["operator"]
    listed, ruled = (world.unknown_payout(f"{text}-{name}").stages.get() for name in ("listed", "ruled"))
    file = statement_of(listed.reference).replace(b"po_", listed.reference.encode())
    applied = service.receive(operator, f"{text}.csv", [file], Scope("bank", tenant="acme"))
    approvals.approve(users["approver"], service.apply(operator, applied, applied.digest))
    approvals.approve(
        users["approver"], proposing.propose(operator, ruled, "record", {"outcome": "done"}, text)
    )
    report = world.half_done_report(f"{text}-report")
    payout = world.unknown_payout(f"{text}-payout", to=text)
    charge = world.wrong_charge(f"{text}-charge")
    free, *taken = world.exhausted([f"{text}-{n}" for n in range(4)])
    world.receipt.start(f"{text}-batch", {}, "acme", batch=text)
    tomorrow = clock.now() + timedelta(days=1)
    order = world.order.start(f"{text}-order", {"to": text}, "acme", run_at=tomorrow)
    finding = world.finding(text, summary=text)
    triage.snooze(operator, finding, clock.now() + timedelta(hours=1))
    closed = findings.open_many([findings.Finding(f"{text}-closed", "differs", text, "acme")])[0]
    closing.close_cases(operator, closed, text)
    case = world.case_of(free)
    for about in (report, finding, case.incident):
        notes.add(operator, about, text)
    pending, running = world.proposed(*taken[:2], reason=text), world.proposed(taken[2], reason=text)
    approvals.approve(users["approver"], running)
    controls.pause(operator, "batch", f"receipt/{text}", text)
    controls.pause(operator, "provider", "files", SHARED)
    spare = teams.set_up(SHARED + suffix, roles.give(User.objects.create_user(SHARED + suffix), "operator"))
    weekly = {"time_zone": "Asia/Tokyo", "first_day": clock.now().date(), "changes_at": time(9)}
    rotations.save(users["on-call"], spare, [spare.on_call, operator], **weekly)
    rotations.add_override(users["on-call"], spare, operator, tomorrow, tomorrow + timedelta(hours=1))
    teams.hand_over(users["on-call"], world.team, users["on-call"], text)
    event = {"event_id": text, "type": text, "reference": text, "note": text, "received_at": clock.now()}
    WebhookEvent.objects.create(provider="mailer", status="unmatched", **event)
    alert = {"kind": "opened", "channel": "slack", "status": "undelivered", "error": text}
    Alert.objects.create(incident=case.incident, operation=free, created_at=clock.now(), **alert)
    notes.add(operator, report, f"@{users['approver'].username} {text}")
    message = Message.objects.filter(kind="mentioned").latest("id")
    file = statement_of(payout.stages.get().reference)
    statement = service.receive(operator, f"{text}.csv", [file], Scope("bank", tenant="acme"))
    choices = {"signature": text, "options": {"columns": {"reference": text}}, "saved_by": text}
    draft = Proposal.objects.get(operation=report, state="draft")
    return SimpleNamespace(
        users=users,
        team=world.team,
        spare_team=spare,
        override=Override.objects.latest("id"),
        report=report,
        payout=payout,
        charge=charge,
        order=order,
        stage=free.stages.get(),
        digest=preview.preview(operator, free.stages.all()).digest,
        case=case,
        finding=finding,
        incident=case.incident,
        draft=draft,
        draft_digest=proposing.digest_of(draft),
        pending=pending,
        running=running,
        message=message,
        statement=statement,
        applied=applied,
        ruling=ruled.evidence.get(source="person"),
        mapping=SavedMapping.objects.create(provider="bank", tenant="acme", **choices),
    )
