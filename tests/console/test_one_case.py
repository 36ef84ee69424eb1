"""An operation with several troubled stages is one thing to deal with."""

import re
from datetime import timedelta

import pytest
from django.core import mail

from reconcile import Done
from reconcile.cases import reports, siblings, teams, triage
from reconcile.console.lists import choosing
from reconcile.core.states import Source
from reconcile.engine import evidence
from reconcile.models.cases import Case, Incident
from reconcile.proposals import proposing
from tests.console.reading import keys_in, text_at, told
from tests.manual import page
from tests.support import stage_of


def shared(record, *names):
    """The one value that all its open cases have."""
    [values] = set(record.cases.open().values_list(*names))
    return values


@pytest.mark.both
def test_it_is_one_row_one_incident_and_one_alert_that_leads_to_its_page(world, client_of, configure):
    configure(ALERTS={"EMAIL_TO": ["ops@example.com"]}, BASE_URL="https://ops.example.com")
    record, client = world.half_done_report(), client_of("operator")
    [alert] = mail.outbox
    link = re.search(r"https://ops.example.com(\S+)", alert.body)[1]
    assert "1 open case" in alert.body and client.get(link).url == f"/ops/operations/{record.id}/"
    assert shared(record, "owner", "deadline", "incident")[2] == Incident.objects.get().id
    for query in ("", "?reason=overdue", "?provider=files", "?view=all"):
        assert keys_in(client.get(f"/ops/queue/{query}")) == ["R-42"]
    assert "1 case needs a person" in text_at(client, "")
    [report] = reports.describe([record])
    reasons = [stage["case"] and stage["case"]["reason"] for stage in report["stages"].values()]
    assert reasons == [None, "missing", "missing", "overdue"]
    world.half_done_report("R-43")
    assert keys_in(client.get(link)) == ["R-42", "R-43"]


@pytest.mark.both
def test_an_action_on_its_row_covers_every_stage_and_counts_once(world, client_of):
    record, client = world.half_done_report(), client_of("operator")
    act = {"case": world.case_of(record, "notify").id}
    assert told(client, "queue/act/", do="take", **act) == "Cases assigned to operator: 1."
    assert shared(record, "owner__username", "acknowledged_at")[0] == "operator"
    assert told(client, "queue/act/", do="snooze-hour", **act).endswith(": 1.")
    assert shared(record, "snoozed_until")[0]
    assert record.audit.count() == 2
    assert told(client, "queue/act/", do="close", note="Told.", **act).startswith("Cases closed: 1.")
    assert (record.cases.open().count(), record.notes.count()) == (0, 1)
    assert keys_in(client.get("/ops/queue/?view=closed")) == ["R-42"]


def test_it_is_not_called_closed_while_one_stage_stays_open(world, client_of):
    record, client = world.half_done_report(), client_of("operator")
    proposing.propose(world.users["operator"], record.stages.filter(state="missing"))
    message = told(client, "queue/act/", do="close", note="Told.", case=world.case_of(record).id)
    assert message == "Still open, because a stage is under way, held up or in a proposal: 1."
    assert [keys_in(client.get(f"/ops/queue/?view={view}")) for view in ("open", "closed")] == [["R-42"], []]


def test_later_trouble_keeps_the_owner_and_is_new_again_and_a_duplicate_has_its_own_incident(world):
    record, operator = world.half_done_report(), world.users["operator"]
    triage.assign(operator, world.case_of(record), operator)
    triage.snooze(operator, world.case_of(record), world.now() + timedelta(hours=1))
    [deadline] = shared(record, "deadline")
    evidence.take(evidence.Report(stage_of(record, "file").id, Done(provider_ref="second"), Source.WEBHOOK))
    assert world.case_of(record, "file").reason == "duplicate"
    fields = ("owner", "deadline", "acknowledged_at", "snoozed_until")
    assert shared(record, *fields) == (operator.pk, deadline, None, None)
    assert Incident.objects.count() == 2


def test_it_escalates_as_one(world, configure):
    configure(ALERTS={"EMAIL_TO": ["ops@example.com"]})
    teams.set_up("messaging", escalate_to=world.users["operator"])
    record = world.half_done_report()
    world.clock.sleep(5 * 3600)
    world.settle()
    assert shared(record, "owner__username", "escalated_at")[0] == "operator"
    assert ["Escalated" in alert.subject for alert in mail.outbox] == [False, True]


def test_cases_that_an_older_release_gave_to_several_people_are_united(world):
    record, operator = world.half_done_report(), world.users["operator"]
    soon = world.now() + timedelta(minutes=5)
    Case.objects.filter(stage_name="notify").update(owner=operator, routing="person")
    Case.objects.filter(stage_name="download").update(deadline=soon)
    list(siblings.unite_all())
    assert shared(record, "owner", "routing", "deadline") == (operator.pk, "person", soon)


@pytest.mark.both
def test_the_queue_sorts_by_key_and_by_the_owners_name(world, client_of):
    records, on_call = world.exhausted(["b", "c", "a"]), world.users["on-call"]
    triage.assign(on_call, world.case_of(records[0]), world.users["operator"])
    client = client_of("operator")
    assert keys_in(client.get("/ops/queue/?sort=case")) == ["a", "b", "c"]
    assert keys_in(client.get("/ops/queue/?sort=owner"))[-1] == "b"


def test_counts_are_of_what_is_so(world, client_of):
    [asleep, awake], client = map(world.case_of, world.exhausted(["a", "b"])), client_of("operator")
    told(client, "queue/act/", do="snooze-hour", case=asleep.id)
    message = told(client, "queue/act/", do="wake", case=[asleep.id, awake.id])
    assert message == "Cases woken: 1. Left as they were, because it did not apply to them: 1."
    world.unknown_payout("lost", 700)
    world.bank.script("fail", status=422)
    refused = world.payout.start("refused", {"amount": 200, "currency": "USD", "to": "x"}, "acme")
    world.settle()
    assert world.case_of(refused).reason == "rejected"
    assert "Money in doubt in open cases Currency Cases Total USD 1 $7.00" in text_at(client, "")


def test_the_limit_on_a_selection_counts_it_once(world, client_of, monkeypatch):
    monkeypatch.setattr(triage, "MAX_AT_ONCE", 1)
    first, second = (world.case_of(world.half_done_report(key)).id for key in ("R-1", "R-2"))
    client = client_of("operator")
    assert told(client, "queue/act/", do="take", case=[first, second]).startswith("At most 1 cases")
    assert told(client, "queue/act/", do="take", case=first) == "Cases assigned to operator: 1."


def test_the_manual_gives_the_consoles_limit_on_a_selection():
    assert f"for up to {choosing.MOST:,}." in page("console.md") and choosing.MOST <= triage.MAX_AT_ONCE
