"""A message that is read or sent after its facts have changed says nothing false."""

import pytest

from reconcile.cases import controls, triage
from reconcile.db import clock as engine_clock
from reconcile.models.messages import Alert
from reconcile.notifications import dispatch, readers
from reconcile.proposals import actions, approvals, closing, proposing
from tests.console.reading import text_at
from tests.notifications.test_alerts import hooks, slack  # noqa: F401
from tests.notifications.test_messages import _mail_is_on, found, mails, signed_in  # noqa: F401


@pytest.mark.sqlite
def test_a_mail_that_was_held_up_does_not_ask_for_a_decision_that_is_made(lost, staff, mails):  # noqa: F811
    work = lost()
    mails()
    proposal = proposing.propose(staff.operator, work.stages)
    dispatch.send_due(engine_clock.now())
    approvals.reject(staff.approver, proposal, "No.")
    assert set(mails()) == {"operator-1"}
    assert Alert.objects.get(user=staff.second).status == "dropped"


@pytest.mark.long
def test_a_mail_that_was_held_up_counts_the_cases_as_they_are(staff, mails):  # noqa: F811
    cases = found(3)
    dispatch.send_due(engine_clock.now())
    closing.close_cases(staff.on_call, cases[:1], "Checked.")
    triage.assign(staff.operator, cases[1], staff.operator)
    assert list(mails()) == ["on-call-1", "operator-1"]
    assert "2 open cases so far. 1 is yours." in mails.bodies[0]


def test_a_pause_that_is_over_is_neither_mailed_nor_counted(staff, mails):  # noqa: F811
    for name in ("bank", "42"):
        controls.pause(staff.operator, "provider", name)
    dispatch.send_due(engine_clock.now())
    controls.resume(staff.operator, "provider", "bank")
    assert mails() == {"on-call-1": ["operator-1 paused 42"]}
    assert readers.unread(staff.on_call).count() == 1
    page = text_at(signed_in(staff.on_call), "inbox/")
    assert "paused bank Resumed afterwards" in page and "paused 42 Reconcile sends nothing" in page


def test_the_inbox_says_what_has_become_of_an_incident(staff, mails):  # noqa: F811
    cases, client = found(), signed_in(staff.on_call)
    mails()
    assert "The statement differs Incident" in text_at(client, "inbox/")
    triage.assign(staff.operator, cases, staff.operator)
    assert "The statement differs None of its cases is yours now Incident" in text_at(client, "inbox/")
    closing.close_cases(staff.operator, cases, "Checked.")
    assert "The statement differs Resolved Incident" in text_at(client, "inbox/")


@pytest.mark.long
def test_an_action_whose_work_may_go_on_is_not_said_to_have_finished(staff, mails, monkeypatch):  # noqa: F811
    monkeypatch.setitem(actions.registered, "statement", actions.Action(lambda _: None, lambda _: ["Apply."]))
    proposal = approvals.approve(staff.approver, proposing.propose_action(staff.operator, "statement", {}))
    assert mails() == {"operator-1": [f"Your proposal {proposal.id} has gone ahead"]}


@pytest.mark.parametrize(("status", "word"), [(200, "Sent"), (400, "Undelivered"), (500, "Outcome unknown")])
@pytest.mark.sqlite
def test_an_alert_is_said_to_have_failed_only_if_it_did(status, word, slack, staff, clock):  # noqa: F811
    slack.script("answer", status=status, body="ok", times=None)
    (case,) = found()
    clock.settle(within=60)
    assert f"Slack {word}" in text_at(signed_in(staff.on_call), f"incidents/{case.incident_id}/")
