"""States that once made a sentence about cases, teams or messages false."""

from django.contrib.auth.models import User

from reconcile.access import roles
from reconcile.cases import teams
from reconcile.engine import claims, results
from reconcile.models.cases import Case
from reconcile.models.messages import Alert, Kind, Message
from reconcile.notifications import dispatch, readers, wording
from reconcile.proposals import closing
from reconcile.restores import recovery
from reconcile.worker import perform
from tests.console.reading import text_at, told
from tests.support import stage_of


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
