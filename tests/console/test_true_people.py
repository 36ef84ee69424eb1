"""States that once made a sentence about cases, teams or messages false."""

import re
from datetime import time, timedelta

import pytest
from django.contrib.auth.models import Permission, User

from reconcile import Operation, Provider
from reconcile.access import roles
from reconcile.cases import controls, cover, findings, incidents, outbox, rotations, routing, teams, triage
from reconcile.core import registry
from reconcile.engine import claims, results
from reconcile.engine.capacity import pauses
from reconcile.models import Gate, OperationRecord
from reconcile.models.access import AuditEntry
from reconcile.models.cases import Case, Incident, Team
from reconcile.models.console import Preference
from reconcile.models.messages import Alert, Kind, Message
from reconcile.models.rotations import Override
from reconcile.notifications import delivery, dispatch, readers, wording
from reconcile.proposals import approvals, closing, proposing
from reconcile.restores import recovery
from reconcile.worker import perform
from tests.console.reading import field, text_at, told
from tests.console.world import _send
from tests.support import stage_of
from tests.watching.conftest import fake  # noqa: F401


def test_a_selected_finding_is_not_called_nothing(world, client_of):
    said = told(client_of("operator"), "queue/act/", do="look-up", case=world.finding().id)
    assert said == "Only a stage can be looked up, and the selected cases have none."


def test_closing_promises_nothing_about_stages(world, client_of):
    case = world.case_of(world.unknown_payout())
    said = told(client_of("operator"), "queue/act/", do="close", case=case.id, note="Seen.")
    assert said == "Cases closed: 1."


def test_a_limited_user_is_not_told_that_an_open_incident_has_no_cases(world, client_of):
    theirs, other = world.finding("a", "globex"), world.finding("b", "acme")
    path, client = f"incidents/{theirs.incident_id}/", client_of("outsider")
    closing.close_cases(world.users["operator"], theirs, "Seen.")
    assert "Open cases Nothing in your tenants." in text_at(client, path)
    closing.close_cases(world.users["operator"], other, "Seen.")
    assert "Open cases None." in text_at(client, path)


def test_a_resolved_incident_of_ones_own_tenant_is_not_beyond_it(world, client_of):
    case = world.finding(tenant="globex")
    closing.close_cases(world.users["operator"], case, "Seen.")
    said = told(client_of("outsider"), f"incidents/{case.incident_id}/", do="take")
    assert said == "The incident is resolved."


def test_a_case_without_an_owner_has_no_fallback_owner(world, client_of):
    for role in ("operator", "on-call", "outsider"):
        roles.set_roles(world.users["administrator"], world.users[role], [])
    case = world.finding()
    page = text_at(client_of("read-only"), f"queue/{case.id}/")
    assert "Owner Nobody" in page and "The fallback" not in page


def test_nobody_is_not_on_call_since_a_deleted_user_was(world, client_of):
    world.users["on-call"].delete()
    assert "payments Nobody –" in text_at(client_of("read-only"), "teams/")


def test_a_team_that_only_the_alerts_name_is_not_said_to_come_back(world, configure):
    configure(ALERTS={"TEAMS": {"spare": {"EMAIL_TO": ["spare@example.com"]}}})
    why = teams.why_not_rename_or_remove(world.users["administrator"], "spare")
    assert str(why) == "An operation or a setting names this team. Change that first."


def test_a_deactivated_colleague_is_not_said_not_to_exist(world, client_of):
    User.objects.filter(username="approver").update(is_active=False)
    said = told(client_of("operator"), f"queue/{world.finding().id}/notes/", text="Ask @approver.")
    assert said.endswith("Nobody who can use the console is called: approver.")


def test_mail_to_a_deleted_user_was_not_for_the_team(world, client_of, configure, mailoutbox):
    configure(ALERTS={"EMAIL": True})
    world.users["operator"].email = "operator@example.com"
    world.users["operator"].save()
    case = world.finding()
    world.settle()
    teams.hand_over(world.users["on-call"], world.team, world.users["operator"])
    world.settle()
    assert sorted(Alert.objects.values_list("status", flat=True)) == ["delivered", "undelivered"]
    User.objects.filter(username__in=["operator", "on-call"]).delete()
    page = text_at(client_of("read-only"), f"incidents/{case.incident_id}/")
    assert page.count("A deleted user") == 2 and "The team" not in page


def test_a_deadline_has_not_passed_once_the_late_case_is_closed(world):
    late = world.finding("late")
    world.finding("in time")
    Case.objects.filter(id=late.id).update(deadline=world.now())
    world.settle()

    def text():
        message = Message.objects.get(kind=Kind.ESCALATED, user=None)
        readers.measure(message)  # As an alert does when its turn comes.
        return wording.word(message).text

    assert "Its deadline has passed." in text()
    closing.close_cases(world.users["operator"], late, "Seen.")
    assert "Its deadline has passed." not in text()


def test_no_mail_asks_for_approval_of_a_proposal_that_has_lapsed(world, configure, mailoutbox):
    records = world.exhausted(["R-1"])
    configure(ALERTS={"EMAIL": True})
    User.objects.filter(username="approver").update(email="approver@example.com")
    proposal = world.proposed(*records)
    dispatch.send_due(world.now())
    world.clock.sleep((proposal.expires_at - world.now()).total_seconds() + 1)
    alert = Alert.objects.get(user=world.users["approver"])
    if claim := claims.claim_stage(stage_of(alert.operation, "send").id):  # Before any sweep.
        results.report(perform.perform(claim))
    assert not mailoutbox
    assert Alert.objects.get(id=alert.id).status == "dropped"


def test_a_message_does_not_hide_a_proposals_other_operations(world):
    proposal = world.proposed(*world.exhausted(["R-1"]))
    proposal.operation_names = ["a", "b", "c", "d", "e"]
    text = wording.word(Message(kind=Kind.APPROVED, proposal=proposal)).text
    assert text == "Redo: a, b, c (+2)."


def test_a_hold_speaks_only_of_what_reconcile_sends(world, client_of):
    recovery.declare("ann")
    world.settle()
    assert "a restore or a copy, so Reconcile sends no work." in text_at(client_of("on-call"), "inbox/")


def test_an_incident_has_the_teams_and_owners_of_its_cases(world, client_of):
    one, other, client = world.finding("a"), world.finding("b"), client_of("read-only")
    triage.assign(world.users["on-call"], [one, other], world.users["operator"], "messaging")
    Case.objects.filter(id=other.id).update(owner=None)  # As when its owner is deleted.
    assert "2 Nobody, operator messaging" in text_at(client, "incidents/")
    page = text_at(client, f"incidents/{one.incident_id}/")
    assert "Owner Nobody, operator · messaging Team for alerts payments" in page


def test_the_queue_does_not_call_an_escalated_case_new(world, client_of):
    Case.objects.filter(id=world.finding().id).update(deadline=world.now(), escalated_at=world.now())
    page = client_of("operator").get("/ops/queue/").text
    assert re.findall(r'<span class="tag">\s*(Escalated|New)', page) == ["Escalated"]


@pytest.mark.parametrize("held", [{"breaker_open": True}, {"account": "shop"}])
def test_an_incident_that_worse_news_escalated_is_not_new(held, world, client_of):
    world.finding()
    Incident.objects.update(level=2, reason="key_refused", **held)
    assert "Escalated 1 on-call" in text_at(client_of("operator"), "incidents/")


def test_an_incident_that_goes_on_in_other_tenants_has_no_made_up_standing(world, client_of):
    theirs, other, operator = world.finding("a", "globex"), world.finding("b"), world.users["operator"]
    triage.assign(operator, other, operator)
    closing.close_cases(operator, theirs, "Seen.")
    assert "Open 0 – –" in text_at(client_of("outsider"), "incidents/")
    page = text_at(client_of("outsider"), f"incidents/{theirs.incident_id}/")
    assert "Owner on-call" not in page and "Deadline in" not in page


def test_a_pause_is_not_taken_for_another_of_the_same_name(world):
    for scope in ("operation", "provider"):
        pauses.pause(scope, "bank")
    outbox.post(Kind.PAUSED, details={"target": "bank", "scope": "provider"})
    assert Message.objects.current().exists()
    pauses.resume("provider", "bank")
    assert not Message.objects.current().exists()


def test_a_limited_user_sees_the_undelivered_alerts_that_other_pages_show_them(world, client_of, configure):
    configure(ALERTS={"EMAIL": True})  # Nobody has an address.
    proposal = world.proposed(*world.exhausted(["R-1"], "globex"))
    told(client_of("operator"), f"queue/{world.finding(tenant='globex').id}/notes/", text="Ask @outsider.")
    world.settle()
    page = text_at(client_of("outsider"), "incidents/alerts/")
    assert "Named in a note outsider" in page and f"#{proposal.id} Waiting for approval approver" in page


def test_an_incident_that_is_given_twice_is_one(world):
    incident, operator = world.finding().incident, world.users["operator"]
    for _twice in range(2):
        outbox.given(operator, [], [incident])
    assert wording.word(Message.objects.get(user=operator)).title == "1 incident was assigned to you"


def test_a_finding_links_only_to_a_statement_that_is_there(world, client_of):
    details, client = {"statement": 987, "ledger": "north"}, client_of("operator")
    keys = ("books:1", "statement:1")
    hosts, ours = findings.open_many(findings.Finding(key, "differs", details=details) for key in keys)
    assert "ledger north" in text_at(client, f"queue/{hosts.id}/")
    assert "Statement #987" in text_at(client, f"queue/{ours.id}/")
    assert all("statements/987" not in client.get(f"/ops/queue/{one.id}/").text for one in (hosts, ours))


def test_the_queue_gives_no_past_state_for_a_finding(world, client_of):
    Case.objects.filter(id=world.finding().id).update(state="accepted")  # Copied from its stage, once.
    assert "Finding Only at the provider" in text_at(client_of("operator"), "queue/")


def test_a_refusal_holds_when_the_host_has_changed_a_role(world, client_of):
    world.users["operator"].groups.get().permissions.remove(Permission.objects.get(codename="triage"))
    assert "Your role cannot work on cases." in text_at(client_of("operator"), f"queue/{world.finding().id}/")


def test_a_limited_stand_in_is_not_said_to_get_every_case(world, client_of):
    for role in ("operator", "on-call"):
        roles.set_roles(world.users["administrator"], world.users[role], [])
    gap = cover.on_call_gap(teams.set_up("spare"), routing.Router())
    assert gap.endswith("that duty falls to outsider (own tenants only).")
    page = text_at(client_of("outsider"), "queue/")
    assert "it goes where that team’s new cases go." in page


def test_nobody_chose_that_a_case_has_no_owner(world):
    triage.assign(world.users["on-call"], world.finding(), world.users["operator"])
    Case.objects.update(owner=None)
    assert [move.why for move in cover.after_hand_over(world.team, world.users["operator"], True, False)] == [
        ""
    ]


def test_a_second_press_does_not_say_that_nothing_was_saved(world, client_of):
    client, path = client_of("on-call"), f"teams/{teams.set_up('spare').id}/"
    for _twice in range(2):
        said = told(client, path, do="escalate", person=world.users["operator"].pk, seen="")
        assert said == "The escalation is saved."
        assert told(client, path, do="rename", name="other", seen="spare").startswith("The team")


def test_a_pause_of_a_parent_is_not_said_to_hold_its_children(world, client_of):
    Operation("basket", "payments").children(world.order, name="orders")(lambda call: [])
    controls.pause(world.users["operator"], "operation", "basket")
    world.settle()
    assert "This pause does not reach its children." in text_at(client_of("on-call"), "inbox/")


def test_a_second_pause_does_not_revive_the_first_ones_message(world):
    operator = world.users["operator"]
    for switch in (controls.pause, controls.resume, controls.pause):
        switch(operator, "operation", "receipt")
        world.settle()
        world.clock.sleep(60)
    assert readers.unread(world.users["on-call"]).count() == 1


def test_whoever_was_handed_several_incidents_hears_that_one_is_resolved(world, configure, mailoutbox):
    configure(ALERTS={"EMAIL": True})
    User.objects.filter(username="operator").update(email="operator@example.com")
    operator, finding = User.objects.get(username="operator"), world.finding()
    world.unknown_payout()
    triage.assign(world.users["on-call"], Case.objects.all(), operator)
    world.clock.sleep(600)
    world.settle()
    closing.close_cases(operator, finding, "Seen.")
    world.clock.sleep(600)
    world.settle()
    assert ["Resolved" in mail.subject for mail in mailoutbox if operator.email in mail.to] == [False, True]


def test_someone_on_a_teams_list_is_told_that_their_choices_do_not_stop_it(world, configure, client_of):
    configure(ALERTS={"EMAIL": True, "EMAIL_TO": ["on-call@example.com"]})
    User.objects.filter(username="on-call").update(email="on-call@example.com")
    assert "You also get a team’s alerts by mail" in text_at(client_of("on-call"), "preferences/")


def test_an_incident_of_ones_own_tenant_is_not_said_to_reach_beyond_it(world, client_of):
    page = text_at(client_of("outsider"), f"incidents/{world.finding('a', 'globex').incident_id}/")
    assert "Only someone who sees every tenant can write" in page


def test_nobody_is_said_to_get_an_incident_whose_cases_stay_with_another(world):
    ann, operator = roles.give(User.objects.create_user("ann"), "on-call"), world.users["operator"]
    triage.assign(operator, world.finding(), operator)
    teams.hand_over(world.users["on-call"], world.team, ann)
    assert not Message.objects.filter(user=ann, kind=Kind.ASSIGNED).exists()


def test_acting_on_a_part_of_an_incident_is_audited_for_that_part(world):
    case, outsider = world.finding("a", "globex"), world.users["outsider"]
    world.finding("b", "acme")
    incidents.acknowledge(outsider, case.incident)
    incidents.assign(outsider, case.incident, outsider)
    entries = AuditEntry.objects.filter(action__in=["acknowledge", "assign"])
    assert list(entries.values_list("incident_id", "case_id")) == [(None, case.id)] * 2


def test_taking_ones_own_incident_keeps_the_time_of_acknowledgement(world):
    case, on_call = world.finding(), world.users["on-call"]
    triage.acknowledge(on_call, case)
    first = Case.objects.get().acknowledged_at
    world.clock.sleep(3600)
    incidents.assign(on_call, case.incident, on_call)
    assert Case.objects.get().acknowledged_at == first


def test_every_team_that_calls_a_paused_provider_hears_even_if_its_on_call_is_limited(world):
    outsider = world.users["outsider"]
    Operation("letter", "post").stage(
        lambda call: None, name="mail", provider=world.receipt.stages["notify"].provider
    )
    teams.set_up("post", on_call=outsider)
    controls.pause(world.users["operator"], "provider", "mailer")
    world.settle()
    assert [message.kind for message in readers.unread(outsider)] == [Kind.PAUSED]


def test_the_inbox_says_when_some_of_its_cases_have_gone_to_another(world, client_of):
    first, _second = world.exhausted(["a", "b"])
    assert "Fewer of its cases" not in text_at(client_of("on-call"), "inbox/")
    triage.assign(world.users["operator"], world.case_of(first), world.users["operator"])
    assert "Fewer of its cases" in text_at(client_of("on-call"), "inbox/")


@pytest.mark.parametrize(("muted", "mails"), [("owner", 1), ("deadline", 0)])
def test_a_case_gained_by_escalation_is_mailed_as_its_choice_says(world, configure, mailoutbox, muted, mails):
    configure(ALERTS={"EMAIL": True})
    operator = world.users["operator"]
    User.objects.filter(id=operator.id).update(email="operator@example.com")
    Preference.objects.update_or_create(user_id=operator.id, defaults={"muted": [muted]})
    Team.objects.update(escalate_to=operator)
    case = world.finding()
    world.clock.sleep((case.deadline - world.now()).total_seconds() + 1)
    world.settle()
    assert Case.objects.get().owner == operator
    assert [mail.to for mail in mailoutbox if "Escalated" in mail.subject] == [
        ["operator@example.com"]
    ] * mails


def test_an_incident_whose_case_got_a_new_cause_does_not_deny_that_it_is_open(world, client_of):
    (record,) = world.exhausted(["R-1"])
    first = Incident.objects.get()
    world.mailer.script("reject")
    approvals.approve(world.users["approver"], world.proposed(record))
    world.settle()
    assert Case.objects.open().get().incident != first
    for path in ("inbox/", f"incidents/{first.id}/"):
        assert "or moved to another incident" in text_at(client_of("on-call"), path)


def test_a_late_case_that_was_assigned_to_the_person_on_call_outlasts_their_shift(world):
    on_call, operator = world.users["on-call"], world.users["operator"]
    now = world.now() - timedelta(minutes=5)
    shifts = {"days": 1, "time_zone": "UTC", "first_day": now.date(), "changes_at": now.time()}
    rotations.save(on_call, world.team, [operator, on_call], **shifts)
    assigned, routed = (world.case_of(world.unknown_payout(key)) for key in "ab")
    triage.assign(on_call, [assigned.id], operator)
    for hours in (5, 20):
        world.clock.sleep(hours * 3600)
        world.settle()
    assert [Case.objects.get(id=case.id).owner for case in (assigned, routed)] == [operator, on_call]


def test_someone_who_sees_part_of_an_incident_is_not_said_to_see_none(world):
    world.unknown_payout("a", tenant="acme")
    world.unknown_payout("b", tenant="globex")
    why = incidents.why_not_assign(world.users["on-call"], Incident.objects.get(), world.users["outsider"])
    assert str(why) == "outsider has no access to some of this incident's cases."


def join_later(world, seconds):
    """A case of payments joins an incident of messaging."""
    world.exhausted(["a"])
    world.clock.sleep(seconds)
    world.mailer.script("rate_limit", retry_after="0", times=None)
    world.order.start("o", {"to": "x"}, "acme")
    world.settle()
    return Incident.objects.get(team="messaging")


@pytest.mark.parametrize("seconds", [0, 900])
def test_a_teams_contact_hears_of_its_late_case_in_another_teams_incident(world, seconds):
    on_call, operator = world.users["on-call"], world.users["operator"]
    teams.set_escalation(on_call, world.team, operator)
    incidents.acknowledge(on_call, incident := join_later(world, seconds))
    for wait in (4 * 3600 - 600, 1800):
        world.clock.sleep(wait)
        world.settle()
    assert Message.objects.filter(kind=Kind.ESCALATED, user=operator, incident=incident).count() == 1


def test_someone_on_the_teams_list_is_mailed_of_a_case_that_becomes_theirs_later(
    world, configure, mailoutbox
):
    configure(ALERTS={"EMAIL": True, "EMAIL_TO": ["operator@example.com"]})
    User.objects.filter(username="operator").update(email="operator@example.com")
    teams.set_up("payments", on_call=world.users["operator"])
    join_later(world, 600)
    assert ["1 is yours" in mail.body for mail in mailoutbox] == [False, True]


def test_an_override_is_not_saved_in_a_zone_that_its_form_did_not_show(world, client_of):
    on_call, now = world.users["on-call"], world.now()
    shifts = {"days": 1, "time_zone": "Asia/Tokyo", "first_day": now.date(), "changes_at": now.time()}
    rotations.save(on_call, world.team, [on_call], **shifts)
    day, path = f"{now + timedelta(days=2):%Y-%m-%d}", f"/ops/teams/{world.team.id}/rotation/"
    form = {"do": "override", "person": on_call.pk, "starts_at": f"{day}T09:00", "ends_at": f"{day}T17:00"}
    refused = client_of("on-call").post(path, form | {"zone": "UTC"})
    assert "has changed to Asia/Tokyo" in refused.text and not Override.objects.exists()
    client_of("on-call").post(path, form | {"zone": field(refused, "zone")})
    assert Override.objects.count() == 1


def test_acknowledging_part_of_an_incident_does_not_acknowledge_it(world):
    world.unknown_payout("a", tenant="acme")
    world.unknown_payout("b", tenant="globex")
    incidents.acknowledge(outsider := world.users["outsider"], Incident.objects.get())
    why = incidents.why_not_acknowledge(outsider, Incident.objects.get())
    assert str(why) == "The cases of your tenants are acknowledged already."


def test_what_is_left_of_a_case_after_a_redo_is_told_of_as_it_now_is(world, client_of):
    record, on_call = world.half_done_report(), world.users["on-call"]
    triage.acknowledge(on_call, record.cases.all())
    missing = record.stages.filter(state="missing")
    approvals.approve(world.users["approver"], proposing.propose(world.users["operator"], missing))
    world.settle()
    assert list(record.cases.open().values_list("provider", flat=True)) == ["mailer"]
    assert "no final result: files" not in text_at(client_of("operator"), "incidents/")
    triage.assign(on_call, record.cases.open(), world.users["operator"])
    assert "because they are not acknowledged: 1." in text_at(client_of("operator"), "trends/")


def open_a_breaker(world):
    wire = Operation("wire", "payments")
    wire.stage(_send, name="pay", provider=Provider("wire", world.bank.url, dedupes_for=None, trip_after=3))
    world.bank.script("fail", times=None)
    wire.start_many({"key": key} for key in "abc")
    world.settle()


def test_an_outage_whose_cases_are_closed_is_still_its_owners(world, client_of):
    open_a_breaker(world)
    closing.close_cases(world.users["on-call"], Case.objects.open(), "Checked.")
    assert Incident.objects.get(breaker_open=True).owner == world.users["on-call"]
    assert "Provider outage: wire Fewer of its cases are yours now" in text_at(client_of("on-call"), "inbox/")


def test_an_incident_is_not_called_an_outage_once_only_its_cases_keep_it_open(world, client_of):
    open_a_breaker(world)
    assert "Provider outage: wire" in text_at(client_of("on-call"), "incidents/")
    incidents.assign(world.users["on-call"], Incident.objects.get(breaker_open=True), world.users["operator"])
    world.settle()
    Gate.objects.all().delete()
    world.settle()
    assert "Outcome unknown: wire" in text_at(client_of("on-call"), "incidents/")
    for reader in ("on-call", "operator"):  # A message keeps its words.
        assert "Provider outage: wire" in text_at(client_of(reader), "inbox/")


def test_cases_move_when_the_rotation_replaces_someone_who_left(world):
    boss, first, leaver = (world.users[name] for name in ("administrator", "on-call", "outsider"))
    case = world.case_of(world.unknown_payout())
    shifts = {"time_zone": "UTC", "first_day": world.now().date(), "changes_at": time(0), "days": 7}
    rotations.save(boss, "payments", [first, world.users["operator"]], **shifts)
    teams.hand_over(first, "payments", leaver)
    Case.objects.update(owner=world.users["operator"], routing=Case.Routing.FALLBACK)
    teams.remove_member(boss, "payments", leaver)
    case.refresh_from_db()
    assert (case.owner, case.routing) == (first, Case.Routing.ON_CALL)


def test_a_stale_hand_over_does_not_drop_the_move_that_it_showed(world, client_of):
    first, second = world.users["on-call"], world.users["operator"]
    world.unknown_payout()
    form = {"do": "hand-over", "person": second.pk, "seen": first.pk, "move_cases": "on"}
    client, path = client_of("on-call"), f"teams/{world.team.id}/"
    teams.hand_over(first, "payments", second, move_cases=False)
    assert "The facts have changed" in told(client, path, **form)
    teams.hand_over(first, "payments", first)
    for _double_press in range(2):
        assert "operator is now on call" in told(client, path, **form)
    assert Case.objects.get().owner == second


def test_a_hand_over_is_refused_if_it_would_end_at_another_time_than_was_shown(world, client_of):
    first, second, client = world.users["on-call"], world.users["operator"], client_of("on-call")
    shifts = {
        "time_zone": "Asia/Tokyo",
        "first_day": world.now().date() - timedelta(days=1),
        "changes_at": time(0),
    }
    rotations.save(first, "payments", [first, second], days=7, **shifts)
    path = f"teams/{world.team.id}/"

    def previewed():
        page = client.get(f"/ops/{path}hand-over/?person={second.pk}")
        return {"do": "hand-over", **{name: field(page, name) for name in ("person", "seen", "until")}}

    stale, soon = previewed(), world.now() + timedelta(hours=1)
    rotations.add_override(first, "payments", second, soon, soon + timedelta(hours=1))
    assert "The facts have changed" in told(client, path, **stale)
    stale = previewed()
    for _double_press in range(2):
        assert "operator is now on call" in told(client, path, **stale)
    rotations.end(first, "payments")
    assert "The facts have changed" in told(client, path, **stale)


@pytest.mark.parametrize("to", ["on-call", "outsider"])
def test_a_hand_over_that_leaves_a_taken_case_with_its_owner_leaves_it_taken(world, configure, to):
    configure(CASES={"DEFAULT_OWNER": "on-call"})
    owner, case = world.users["on-call"], world.case_of(world.unknown_payout())
    triage.assign(owner, case, owner)
    teams.hand_over(owner, "payments", world.users[to], move_assigned=True)
    case.refresh_from_db()
    assert (case.owner, case.routing) == (owner, Case.Routing.PERSON)


def test_whoever_goes_off_call_keeps_a_case_that_fell_back_to_them(world):
    case = world.case_of(world.unknown_payout())
    Case.objects.update(routing=Case.Routing.FALLBACK)
    assert all(
        move.stays for move in cover.after_hand_over(world.team, world.users["operator"], False, False)
    )
    teams.hand_over(world.users["on-call"], "payments", world.users["operator"], move_cases=False)
    case.refresh_from_db()
    assert case.owner == world.users["on-call"]


def test_a_removed_team_passes_on_its_finished_work_too(world):
    record = world.receipt.run("a", {"to": "a@example.com"}, "acme")
    old = teams.create(world.users["administrator"], "old")
    OperationRecord.objects.update(team="old")
    teams.remove(world.users["administrator"], old, into="payments")
    record.refresh_from_db()
    assert (record.status, record.team) == ("done", "payments")


def test_a_message_stays_unread_while_any_stage_of_its_work_is_theirs(world):
    record, operator = world.half_done_report(), world.users["operator"]
    triage.assign(world.users["on-call"], Case.objects.filter(operation=record), operator)
    message = Message.objects.get(kind=Kind.ASSIGNED, user=operator)
    Case.objects.filter(id=message.case_id).update(closed_at=world.now(), resolution="done")
    assert message in Message.objects.current()
    Case.objects.update(closed_at=world.now(), resolution="done")
    assert message not in Message.objects.current()


def test_the_queue_does_not_give_an_old_reason_as_the_present_one(world, client_of):
    [record] = world.exhausted(["a"])
    approvals.approve(world.users["approver"], world.proposed(record), "", "")
    assert "Back with the engine, after: Out of attempts" in text_at(client_of("operator"), "queue/")


def test_an_alert_that_an_incident_is_resolved_is_listed_if_it_fails(world, configure):
    configure(ALERTS={"SLACK_WEBHOOK_URL": f"{world.storage.url}/messages"})
    world.storage.script("reject", status=403, times=None)
    closing.close_cases(world.users["on-call"], world.unknown_payout().cases.all(), "Checked.")
    world.settle()
    assert [alert.kind for alert in delivery.undelivered()] == [Kind.RESOLVED]


@pytest.mark.parametrize("muted", [[], ["hold"]])
def test_the_owner_of_a_hold_is_mailed_once_whichever_topic_tells_of_it(world, configure, mailoutbox, muted):
    configure(ALERTS={"EMAIL": True})
    User.objects.filter(username="on-call").update(email="on-call@example.com")
    Preference.objects.update_or_create(user_id=world.users["on-call"].id, defaults={"muted": muted})
    recovery.declare("admin")
    world.settle()
    assert [mail.to for mail in mailoutbox] == [["on-call@example.com"]]


@pytest.mark.parametrize(("is_closed", "heir"), [(False, "payments"), (True, "operations")])
def test_failed_work_of_a_removed_team_does_not_bring_the_team_back(world, is_closed, heir):
    sale = Operation("sale", "support")
    for name, after in (("label", ()), ("pay", "label")):
        sale.stage(_send, name=name, provider=registry.providers["bank"], after=after)
    world.bank.script("reject")
    record = sale.start("k")
    world.settle()
    sale.team = "payments"
    if is_closed:
        closing.close_cases(world.users["on-call"], record.cases.all(), "Left.")
    teams.remove(world.users["on-call"], "support", into="" if is_closed else "payments")
    world.bank.script("drop_reply", every=2)
    approvals.approve(world.users["approver"], world.proposed(record))
    world.settle()
    assert list(record.cases.open().values_list("stage_name", "team")) == [("pay", heir)]
    assert not Team.objects.filter(name="support").exists()


@pytest.fixture
def staff():
    """`fake` asks for it. The world has its own people."""


def test_the_pause_of_a_watched_task_is_told_to_its_team(world, configure, fake):  # noqa: F811
    configure(WATCH=["celery"], WATCH_TASKS={"shop.*": {"team": "billing"}})
    fake.run(lambda: 1 / 0)
    world.settle()
    controls.pause(world.users["operator"], "operation", "shop.tasks.charge")
    message = Message.objects.get(kind=Kind.PAUSED, user=None)
    assert message.team == "billing" and "its own queue still runs it" in wording.word(message).text
