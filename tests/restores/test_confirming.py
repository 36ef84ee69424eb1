"""A hold has an incident, and the console offers its confirmation behind an approval."""

from datetime import timedelta

import pytest
from django.urls import reverse

from reconcile.cases import triage
from reconcile.db import clock as engine_clock
from reconcile.db import queries
from reconcile.engine import claims, redo
from reconcile.engine.capacity import pauses
from reconcile.errors import Refused
from reconcile.models import Pause
from reconcile.models.cases import Case, Incident
from reconcile.models.proposals import Proposal
from reconcile.proposals import approvals
from reconcile.restores import confirming, fingerprint, holds, recovery
from reconcile.worker import heartbeat
from tests.cases.conftest import person
from tests.support import stage_of, sweep_on_demand

PAGE = "reconcile:restore"


@pytest.fixture
def change(monkeypatch):
    """Each call puts the data in another database."""
    read, changes = fingerprint.read, []
    monkeypatch.setattr(fingerprint, "read", lambda names=None: read(names) | {"branch": str(len(changes))})

    def make():
        recovery.hold()
        changes.append(None)

    return make


@pytest.fixture
def operator(client, db):
    client.force_login(user := person("operator", "operator"))
    return user


def submit(client, happened, **more):
    recovery.hold()  # A worker notices.
    form = client.get(reverse(PAGE)).context["form"]
    shown = {"hold": form["hold"].value(), "backup_at": f"{form['backup_at'].value() or ''}"}
    return client.post(reverse(PAGE), {**shown, "happened": happened, "reason": "Seen.", **more}, follow=True)


def test_a_restore_is_confirmed_in_the_console_once_the_approver_has_heard_and_agreed(
    notice, clock, change, client, operator, configure, mailoutbox
):
    configure(ALERTS={"EMAIL": True}, MAX_RUN_TIME=10)
    approver = person("approver", "approver")
    operation, account = notice()
    operation.run("earlier")
    record = operation.start("forgotten")
    account.plant("messages", stage_of(record).reference)
    change()
    assert recovery.hold()
    incident = Incident.objects.get(reason="calls_held")
    assert reverse(PAGE) in client.get(reverse("reconcile:incident", args=[incident.id])).text
    assert triage.why_not_close(operator, incident.cases.get()).code == "held_up"

    assert "may still be on its way" in submit(client, "restored").text
    clock.sleep(12)
    assert "Give the time" in submit(client, "restored", backup_at="").text
    assert "cannot be later" in submit(client, "restored", backup_at=engine_clock.now()).text
    assert submit(client, "restored").context["proposal"].state == "pending"
    clock.settle(within=5)
    assert (len(account.requests()), Proposal.objects.get().risk) == (1, "safe")
    assert ["approver@example.com"] in [mail.to for mail in mailoutbox]

    assert approvals.approve(approver, Proposal.objects.get()).state == "done"
    clock.settle()
    assert (stage_of(record).state, len(account.effects()), recovery.hold()) == ("done", 2, None)
    assert Incident.objects.get(id=incident.id).resolved_at


def test_that_nothing_was_lost_is_a_risk_which_someone_accepts(change, client, operator):
    change()
    submit(client, "nothing_lost")
    approver, proposal = person("approver", "approver"), Proposal.objects.get()
    with pytest.raises(Refused, match="may duplicate"):
        approvals.approve(approver, proposal)
    approvals.approve(approver, proposal, acknowledgement="may duplicate")
    assert (recovery.hold(), recovery.looking_first()) == (None, None)


def test_where_no_approver_is_needed_the_proposer_accepts_the_risk(change, client, operator, configure):
    configure(ENVIRONMENT="staging")
    change()
    page = submit(client, "nothing_lost")
    assert recovery.hold()
    accepted = {"do": "submit", "digest": page.context["digest"], "typed": "may duplicate"}
    client.post(page.request["PATH_INFO"], accepted)
    assert recovery.hold() is None


@pytest.mark.parametrize("then", ["changes", "is declared", "is confirmed and held again"])
def test_a_proposal_is_void_if_the_database_then(then, change, client, operator):
    change()
    submit(client, "nothing_lost")
    seen = recovery.state_of(recovery.hold())
    if then == "is confirmed and held again":
        recovery.confirm_move("shell")
    recovery.declare("shell") if then == "is declared" else change()
    with pytest.raises(Refused):
        approvals.approve(person("approver", "approver"), Proposal.objects.get(), "", "may duplicate")
    assert (Proposal.objects.get().state, bool(recovery.hold())) == ("void", True)
    assert "The facts have changed" in submit(client, "nothing_lost", hold=seen).text


def test_the_sweep_voids_a_proposal_that_a_command_has_overtaken(change, client, operator):
    change()
    submit(client, "nothing_lost")
    recovery.confirm_move("shell")
    sweep_on_demand()
    assert Proposal.objects.get().ended_why == confirming.CHANGED


def test_a_confirmation_does_not_lift_the_hold_of_a_change_that_came_during_it(
    notice, db, change, monkeypatch
):
    notice()[0].start("k")
    change()
    monkeypatch.setattr(redo, "doubt_restored", lambda *_: change())
    with pytest.raises(Refused, match="changed again"):
        recovery.confirm_restore("shell")
    assert recovery.hold()


def test_the_console_confirms_no_copy_and_no_great_backlog(
    notice, clock, change, client, operator, configure, monkeypatch
):
    notice()[0].start("k")
    change()
    seen, long_ago = recovery.state_of(recovery.hold()), engine_clock.now() - timedelta(days=1)
    clock.sleep(3600)
    monkeypatch.setattr(confirming, "MOST_STAGES", 0)
    with pytest.raises(Refused, match="Too much work"):
        confirming.propose(operator, seen, long_ago, "")
    configure(ENVIRONMENT="staging")
    assert "belongs to another environment" in client.get(reverse(PAGE)).text
    with pytest.raises(Refused, match="another environment"):
        confirming.propose(operator, seen, None, "")


def test_a_hold_that_nobody_heeds_escalates_through_the_hold(db, clock, change, configure, mailoutbox):
    configure(ALERTS={"EMAIL_TO": ["desk@example.com"]})
    change()
    assert recovery.hold()
    clock.settle(within=5)
    assert len(mailoutbox) == 1
    clock.sleep((Case.objects.get().deadline - engine_clock.now()).total_seconds() + 1)
    heartbeat.beat("interactive", swept=True, alive_for=3600)
    clock.settle(within=5)
    assert (len(mailoutbox), Incident.objects.get().level, bool(holds.current())) == (2, 2, True)


def test_the_hold_of_an_earlier_release_gets_its_incident(db):
    pauses.pause(Pause.Scope.RESTORE, reason="It is in another database (oid).")
    sweep_on_demand()
    assert Incident.objects.get().reason == "calls_held"


def test_one_that_another_confirmation_overtakes_leaves_new_sends_alone(notice, db, change, monkeypatch):
    record = notice()[0].start("k")
    change()
    chunks = queries.id_chunks

    def overtaken(*arguments):
        monkeypatch.setattr(queries, "id_chunks", chunks)
        recovery.confirm_move("someone else")
        claims.claim_stage(stage_of(record).id)
        return chunks(*arguments)

    monkeypatch.setattr(queries, "id_chunks", overtaken)
    with pytest.raises(Refused, match="hold was lifted"):
        recovery.confirm_restore("shell")
    assert stage_of(record).state == "sending"


@pytest.mark.long
def test_a_database_that_never_sent_shows_no_last_send(notice, clock, change, client, operator):
    change()
    recovery.hold()
    assert "Last known send" not in client.get(reverse(PAGE)).text


@pytest.mark.long
def test_a_wrong_environment_is_not_stated_to_be_a_restore(client, operator, configure):
    recovery.hold()
    configure(ENVIRONMENT="staging-2")
    assert recovery.hold()
    assert "This database seems to have been restored" in client.get(reverse("reconcile:providers")).text
