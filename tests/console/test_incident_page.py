"""An incident's page agrees with its cases, and a provider's with its sends."""

from reconcile.cases import findings, teams, triage
from reconcile.core import registry
from reconcile.models.cases import Case, Incident
from tests.console.reading import text_at, told


def test_an_incident_and_its_cases_agree_through_escalation_and_acknowledgement(world, client_of, configure):
    configure(CASES={"GROUP_WITHIN": 86_400})
    teams.set_up("messaging", escalate_to=world.users["operator"])
    world.exhausted(["a", "b"])
    world.clock.sleep(5 * 3600)
    world.settle()
    incident, client = Incident.objects.get(), client_of("operator")
    assert incident.owner == world.users["operator"]
    assert "mailer Escalated 2 operator" in text_at(client, "incidents/")
    assert told(client, f"incidents/{incident.id}/", do="acknowledge").endswith("with it: 2.")
    assert "mailer Acknowledged 2 operator" in text_at(client, "incidents/")

    world.exhausted(["to-on-call"])
    assert "mailer New 3 on-call, operator" in text_at(client, "incidents/")
    told(client, f"incidents/{incident.id}/", do="take")
    world.exhausted(["later"])
    assert "mailer Acknowledged 4 operator" in text_at(client, "incidents/")
    assert not Case.objects.unacknowledged().exists()


def test_an_incident_follows_what_is_done_to_its_cases_in_the_queue(world, client_of):
    record, operator = world.half_done_report(), world.users["operator"]
    triage.assign(operator, world.case_of(record), operator)
    page = text_at(client_of("operator"), "incidents/")
    assert "Acknowledged 1 operator" in page


def test_someone_limited_to_a_tenant_is_told_what_really_changed(world, client_of):
    world.exhausted(["a"]), world.exhausted(["b"], "globex")
    path, client = f"incidents/{Incident.objects.get().id}/", client_of("outsider")
    rest = "The rest of the incident is beyond your tenants, and is left as it was."
    assert told(client, path, do="acknowledge") == f"Cases acknowledged: 1. {rest}"
    assert told(client, path, do="acknowledge") == "The cases of your tenants are acknowledged already."
    assert told(client, path, do="take") == f"Cases assigned to outsider: 1. {rest}"
    assert "New 2 on-call, outsider" in text_at(client_of("on-call"), "incidents/")


def test_incidents_of_different_causes_have_different_titles(world, client_of):
    about = {"reason": "differs", "operation_name": "order"}
    findings.open_many([findings.Finding(name, provider=name, **about) for name in ("bank", "cards")])
    page = text_at(client_of("operator"), "incidents/")
    assert "differs: order (bank)" in page and "differs: order (cards)" in page


def test_a_provider_whose_sends_fail_is_not_shown_as_well_because_its_lookups_work(world, client_of):
    registry.providers["mailer"].trip_after = 100
    world.mailer.script("fail", status=500, times=None)
    for number in range(15):
        world.receipt.start(number, {}, "acme")
    world.settle()
    assert "mailer Failing Calls with an error or in doubt, and no good send since: at least 15." in text_at(
        client_of("operator"), "providers/"
    )


def test_assigning_an_incident_shows_on_the_timeline_of_each_of_its_operations(world, client_of):
    records, client = world.exhausted(["a", "b"]), client_of("on-call")
    path = f"incidents/{world.case_of(records[0]).incident_id}/"
    told(client, path, do="assign", owner=world.users["operator"].pk)
    for record in records:
        assert "on-call assigned the case to operator." in text_at(client, f"operations/{record.id}/")
