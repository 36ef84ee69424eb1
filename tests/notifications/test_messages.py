"""Who hears of what, by each route."""

import re
from datetime import timedelta

import pytest
from django.apps import apps
from django.db import transaction
from django.test import Client

from reconcile import conf
from reconcile.access import roles
from reconcile.cases import controls, findings, incidents, mentions, notes, teams, triage
from reconcile.core.states import Source
from reconcile.db import clock as engine_clock
from reconcile.engine import evidence
from reconcile.models.cases import Case, Incident
from reconcile.models.messages import Alert, Message
from reconcile.notifications import alerts, delivery, dispatch, readers, wording
from reconcile.outcomes import Done
from reconcile.proposals import approvals, closing, proposing
from reconcile.retention import erasure, people, pruning
from tests.cases.conftest import fresh, person
from tests.console.reading import text_at, told
from tests.support import sweep_on_demand

HOUR = 3600


@pytest.fixture(autouse=True)
def _mail_is_on(configure):
    configure(ALERTS={"EMAIL": True}, BASE_URL="https://ops.example.com")


@pytest.fixture
def mails(mailoutbox, clock):
    """`mails()` sends what is due, and gives the subjects that are new, by user."""

    def take():
        clock.settle(within=30)
        found = {}
        for mail in mailoutbox:
            (address,) = mail.to
            found.setdefault(address.partition("@")[0], []).append(mail.subject.removeprefix("[Reconcile] "))
        take.bodies, mailoutbox[:] = [mail.body for mail in mailoutbox], []
        return found

    return take


def found(count=1, tenant="acme", first=0, **about):
    keys = range(first, first + count)
    return findings.open_many(findings.Finding(f"row-{n}", "differs", tenant=tenant, **about) for n in keys)


def signed_in(user):
    client = Client()
    client.force_login(user)
    return client


def inbox(user):
    return [wording.word(message).title for message in readers.inbox(user).order_by("id")]


@pytest.mark.parametrize("size", [30, pytest.param(5000, marks=pytest.mark.long)])
def test_many_cases_are_one_message_by_each_route(size, staff, mails, clock):
    teams.set_up("operations", on_call=staff.on_call, escalate_to=(lead := person("lead", "operator")))
    for half in (0, 1):
        found(size // 2, first=half * size)
    assert mails() == {"on-call-1": ["The statement differs"]}
    assert f"{size:,} open cases so far. They are all yours." in mails.bodies[0]
    theirs = [f"{size:,} cases were assigned to you"]

    teams.hand_over(staff.on_call, "operations", staff.operator)
    assert mails() == {"operator-1": theirs}
    triage.assign(staff.on_call, Case.objects.all(), colleague := person("colleague", "operator"))
    assert mails() == {"colleague": theirs} and "Assigned by on-call-1." in mails.bodies[0]
    clock.sleep(60)
    teams.remove_member(staff.on_call, "operations", colleague)
    assert mails() == {"operator-1": theirs}
    incidents.assign(staff.on_call, Incident.objects.get(), colleague)
    assert mails() == {"colleague": theirs}

    clock.sleep(4 * HOUR)
    while sweep_on_demand():
        pass
    late = ["Escalated: The statement differs"]
    assert mails() == {"colleague": late, "lead": late, "operator-1": late}
    assert inbox(lead) == late


@pytest.mark.long
def test_cases_that_are_assigned_one_by_one_are_gathered(staff, mails, clock):
    cases = found(4)
    mails()
    triage.assign(staff.on_call, cases[0], staff.operator)
    assert mails() == {"operator-1": ["1 case was assigned to you"]}
    assert f"https://ops.example.com/ops/queue/{cases[0].id}/" in mails.bodies[0]
    for case in cases[1:]:
        triage.assign(staff.on_call, case, staff.operator)
        assert mails() == {}
    clock.sleep(60)
    assert mails() == {"operator-1": ["3 cases were assigned to you"]}


def test_nobody_hears_of_their_own_action_or_of_one_that_was_rolled_back(staff, mails):
    (case,) = found()
    mails()
    with transaction.atomic():
        triage.assign(staff.on_call, case, staff.operator)
        assert inbox(staff.operator) == ["1 case was assigned to you"]
        transaction.set_rollback(True)
    triage.assign(staff.operator, case, staff.operator)
    assert (mails(), inbox(staff.operator)) == ({}, [])


@pytest.mark.long
def test_a_case_that_joins_an_incident_with_another_owner_tells_them(staff, mails):
    teams.set_up("books", on_call=staff.operator)
    found()
    mails()
    found(2, first=1, team="books")
    found(first=3, team="books")
    assert mails() == {"operator-1": ["The statement differs"]}
    assert "4 open cases so far. 3 are yours." in mails.bodies[0]


def test_an_alert_of_one_case_is_followed_by_one_that_gives_the_size(staff, mails, clock):
    found()
    assert mails() and "1 open case so far" in mails.bodies[0]
    found(199, first=1)
    assert mails() == {}
    clock.sleep(120)
    assert mails() == {"on-call-1": ["Growing: The statement differs"]}
    assert "200 open cases so far" in mails.bodies[0]
    clock.sleep(120)
    assert mails() == {}


def test_a_deadline_is_told_again_until_someone_acknowledges_and_a_later_owner_hears(staff, mails, clock):
    teams.set_up("operations", on_call=staff.operator, escalate_to=staff.on_call)
    (case,) = found()
    mails()
    clock.sleep(4 * HOUR)
    assert set(mails()) == {"operator-1", "on-call-1"}
    triage.assign(staff.on_call, case, later := person("later", "operator"))
    clock.sleep(3 * HOUR)
    assert mails() == {"later": ["1 case was assigned to you"]}
    clock.sleep(HOUR)
    late = ["Escalated: The statement differs"]
    assert mails() == {"later": late, "on-call-1": late, "operator-1": late}
    assert fresh(case).owner == later
    triage.acknowledge(later, case)
    clock.sleep(9 * HOUR)
    assert mails() == {}


def test_a_refused_address_is_shown_for_that_person_alone(smtp, staff, clock):
    smtp.refused.add(staff.operator.email)
    found(2)
    clock.settle(within=30)
    incident = Incident.objects.get()
    incidents.assign(staff.on_call, incident, staff.operator)
    clock.settle(within=30)

    (letter,) = smtp.of(staff.on_call.email)  # And none about the failure, or mail could loop.
    assert "Open the incident</a>" in letter.get_body(["html"]).get_content()
    client = signed_in(staff.on_call)
    page = text_at(client, f"incidents/{incident.id}/")
    assert re.search(r"operator-1 Assigned .{9,40} Mail Undelivered The mail server answered 550\.", page)
    assert re.search(r"on-call-1 Opened .{9,40} Mail Sent", page)
    assert "operator-1 Mail The mail server answered 550." in text_at(client, "incidents/alerts/")
    assert "The mail server answered 550." in text_at(signed_in(staff.operator), "inbox/")
    assert inbox(staff.on_call) == ["The statement differs", "An alert may not have been delivered"]


@pytest.mark.long
def test_a_shared_incident_does_not_show_who_was_told_for_another_tenant(staff, mails):
    for user, tenant in ((staff.operator, "acme"), (other := person("other", "operator"), "globex")):
        roles.set_tenants(staff.admin, user, [tenant])
        teams.set_up(tenant, on_call=user)
        found(first=user.pk, tenant=tenant, team=tenant)
    mails()
    incident = Incident.objects.get()
    assert [each.who for each in delivery.about(other, incident)] == ["other"]
    assert {each.who for each in delivery.about(staff.on_call, incident)} == {"other", "operator-1"}


def test_someone_with_no_address_is_shown_as_not_reached(staff, mails):
    type(staff.on_call).objects.update(email="")
    found()
    assert mails() == {}
    assert (delivery.undelivered().get().error, Case.objects.count()) == ("The user has no email address.", 1)


@pytest.fixture
def proposal(lost, staff, mails):
    work = lost(2)
    mails()
    return proposing.propose(staff.operator, work.stages, reason="The <b>bank</b> is back.")


def test_those_who_may_approve_hear_and_then_the_proposer(proposal, staff, mails, run_out):
    roles.set_tenants(staff.admin, staff.second, ["globex"])
    roles.give(staff.operator, "approver")
    assert mails() == {"approver-1": [f"operator-1 asks for approval of proposal {proposal.id}"]}
    assert "Redo: notice. 2 stages. Amount: €20.00.\n\n> The <b>bank</b> is back." in mails.bodies[0]

    client = signed_in(staff.approver)
    assert client.get(mails.bodies[0].split()[-1].removeprefix("https://ops.example.com")).status_code == 200
    assert fresh(proposal).state == "pending"  # A link alone never approves.
    assert re.search(r"Inbox 1 .*Approvals 1 ", text_at(client, "inbox/"))
    approvals.approve(staff.approver, proposal)
    assert not readers.unread(staff.approver).exists()
    run_out(proposal)
    assert mails()["operator-1"] == [
        f"approver-1 approved your proposal {proposal.id}",
        f"Your proposal {proposal.id} has finished",
    ]
    assert any("Redo: notice. Done: 2." in body for body in mails.bodies)
    assert re.search(
        r"approver-1 Waiting for approval .{9,40} Mail Sent", text_at(client, f"approvals/{proposal.id}/")
    )


def test_the_proposer_hears_why_it_was_rejected(proposal, staff, mails):
    approvals.reject(staff.approver, proposal, "Bank already paid it.")
    # It was decided before the approvers' mail went, so they get none.
    assert mails() == {"operator-1": [f"approver-1 rejected your proposal {proposal.id}"]}
    assert "> Bank already paid it." in mails.bodies[0]


@pytest.mark.long
def test_approvers_are_reminded_once_and_the_proposer_hears_that_it_expired(proposal, staff, mails, clock):
    triage.acknowledge(staff.on_call, Case.objects.all())
    mails()
    clock.sleep(22 * HOUR)
    assert mails()["approver-2"] == [f"Proposal {proposal.id} is about to expire unapproved"]
    clock.sleep(2 * HOUR)
    assert mails() == {"operator-1": [f"Your proposal {proposal.id} has expired"]}


@pytest.mark.parametrize("count", [1, 2])
@pytest.mark.long
def test_the_proposer_hears_when_new_evidence_voids_it(count, lost, staff, mails):
    work = lost(count)
    proposal = proposing.propose(staff.operator, work.stages)
    evidence.take_many(evidence.Report(stage.id, Done(), Source.WEBHOOK) for stage in work.stages)
    assert mails()["operator-1"] == [f"Your proposal {proposal.id} is void"]


@pytest.mark.long
def test_the_proposer_hears_when_it_stops_itself(lost, staff, mails, approved, run_out, configure):
    configure(APPROVALS={"FIRST_BATCH": 1})
    work = lost(3)
    work.account.script("reject", times=None)
    proposal = run_out(approved(work.stages))
    assert mails()["operator-1"][-1] == f"Your proposal {proposal.id} was stopped"
    tallies = (
        "went wrong. Attempted, and went wrong: 1. Left out, with no send on record for this proposal: 2."
    )
    assert any(tallies in body for body in mails.bodies)


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("@Ann, and (@ann.lee).", ["ann", "ann.lee"]),
        ("Ask @ann.", ["ann"]),
        ("请@张三丰看一下，@jo@example.com也看", ["张三丰", "jo@example.com"]),
        ("mail bob@ann or @annual or @ann.x or @customer", []),
    ],
)
def test_a_note_names_users_of_the_console(text, names, db):
    for name in ("ann", "ann.lee", "张三", "张三丰", "jo@example.com"):
        person(name, "read-only")
    person("customer")
    assert [user.username for user in mentions.named_in(text)] == names


@pytest.mark.long
def test_a_named_person_hears_if_they_may_read_the_note_and_the_author_learns_who_did(staff, mails):
    cases = found(2)
    mails()
    roles.set_tenants(staff.admin, staff.second, ["globex"])
    text = "@approver-1 @approver-2 @operator-1 @aprover see <i>this</i>"
    assert told(signed_in(staff.operator), f"queue/{cases[0].id}/notes/", text=text) == (
        "The note is saved. It is in the inbox of: approver-1. Not told, because they may not read it: "
        "approver-2. Nobody who can use the console is called: aprover."
    )
    assert mails() == {"approver-1": ["operator-1 named you in a note"]}
    closing.close_cases(staff.operator, cases, "As @reader said.")
    teams.hand_over(staff.on_call, "operations", staff.operator, "Ask @reader.")
    assert mails()["reader"] == ["operator-1 named you in a note", "on-call-1 named you in a note"]


def test_on_call_hears_when_someone_else_pauses_a_provider(staff, mails):
    for _twice in range(2):
        controls.pause(staff.operator, "provider", "bank")
    controls.pause(staff.on_call, "operation", "refund")
    assert mails() == {"on-call-1": ["operator-1 paused bank"]}


@pytest.mark.long
def test_on_call_hears_of_a_refused_key(notice, staff, mails):
    operation, account = notice()
    account.script("fail", status=401, times=None)
    operation.start("k")
    assert mails() == {"on-call-1": ["The provider refused our credentials: notice"]}
    assert "Calls are held." in mails.bodies[0]


def test_each_reader_gets_their_language_and_only_the_mail_that_they_want(staff, mails):
    (case,) = found()
    mails()
    roles.set_preferences(staff.approver, language="zh-hans")
    signed_in(staff.second).get("/ops/inbox/", headers={"Accept-Language": "zh-CN"})
    told(signed_in(staff.admin), "preferences/mail/", topics=["owner"])
    notes.add(staff.operator, case, "@approver-1 @approver-2 @reader @admin")
    chinese, english = ["operator-1 在备注中提到了你"], ["operator-1 named you in a note"]
    assert mails() == {"approver-1": chinese, "approver-2": chinese, "reader": english}
    assert inbox(staff.admin) == english


def test_a_message_is_neither_shown_nor_sent_once_its_tenant_is_taken_away(staff, mails):
    (case,) = found()
    mails()
    notes.add(staff.operator, case, "@reader private")
    dispatch.send_due(engine_clock.now())
    roles.set_tenants(staff.admin, staff.reader, ["globex"])
    assert (mails(), inbox(fresh(staff.reader))) == ({}, [])
    assert (Alert.objects.get(user=staff.reader).status, Case.objects.count()) == ("dropped", 1)


def test_opening_a_message_reads_it_and_marking_all_spares_what_came_since(staff):
    (case,) = found()
    for number in range(3):
        notes.add(staff.operator, case, f"@reader {number}")
    first, second, third = readers.inbox(staff.reader).order_by("id")
    client = signed_in(staff.reader)
    assert client.get(f"/ops/inbox/{first.id}/").url == f"/ops/queue/{case.id}/"
    assert readers.unread(staff.reader).count() == 2
    told(client, "inbox/", up_to=second.id)
    assert list(readers.unread(staff.reader)) == [third]


@pytest.mark.long
def test_one_bad_message_holds_up_no_other(staff, mails, clock, monkeypatch):
    (case,) = found()
    mails()
    notes.add(staff.operator, case, "@reader @admin")
    with monkeypatch.context() as patch:
        patch.setattr(alerts, "may_be_read", lambda message: 1 / (message.user != staff.reader))
        assert set(mails()) == {"admin"}
    clock.sleep(60)
    assert set(mails()) == {"reader"}


def stored():
    return str([list(model.objects.values()) for model in apps.get_app_config("reconcile").get_models()])


def test_messages_obey_erasure_and_retention(notice, staff, mails, clock):
    record = notice()[0].run("k")
    notes.add(staff.operator, record, "@reader @admin Call Jo Smith.")
    assert set(mails()) == {"reader", "admin"}
    erasure.erase(erasure.finished(), [record.id])
    assert "Jo Smith" not in stored() + text_at(signed_in(staff.reader), "inbox/")

    for user in (staff.operator, staff.reader):
        people.erase_user(user, "shell")
    assert not re.search("operator-1|reader", stored())
    assert inbox(staff.admin) == [f"erased-{staff.operator.pk} named you in a note"]

    found()
    mails()
    clock.sleep(timedelta(days=91).total_seconds())
    assert conf.retention().messages_after and dict(pruning.batches())["messages deleted"]
    assert set(Message.objects.values_list("kind", flat=True)) == {"opened"}  # Its incident is still open.
