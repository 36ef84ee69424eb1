"""States that once made a page about providers, teams, messages or restores say something false."""

from datetime import time, timedelta

from reconcile import Done, Operation, Provider
from reconcile.access import roles
from reconcile.cases import controls, rotations, teams
from reconcile.db import clock
from reconcile.engine import claims, results
from reconcile.models import Stage
from reconcile.models.cases import Incident
from reconcile.models.messages import Message
from reconcile.proposals import approvals
from reconcile.restores import confirming, recovery
from reconcile.worker import perform
from tests.console.reading import text_at, told
from tests.notifications.conftest import smtp  # noqa: F401
from tests.support import stage_of


def test_a_draft_that_would_confirm_a_restore_is_not_said_to_be_proposed(world, client_of, configure):
    configure(ENVIRONMENT="staging")
    recovery.declare("ann")
    world.clock.sleep(86_400)
    held = recovery.hold()
    draft = confirming.propose(world.users["operator"], recovery.state_of(held), held.since, "Seen.")
    assert draft.state == "draft"
    assert "A draft. Nothing happens unless a person submits it." in text_at(
        client_of("read-only"), "providers/restore/"
    )


def test_each_incident_of_a_hand_over_shows_that_the_new_owner_was_told(world, client_of, configure):
    world.unknown_payout()
    world.wrong_charge()
    world.exhausted(["of another team"])
    configure(ALERTS={"EMAIL": True})
    teams.hand_over(world.users["on-call"], world.team, world.users["operator"])
    world.settle()
    assert Message.objects.get(kind="assigned").incident is None
    client, entry = client_of("read-only"), "operator Assigned"
    pages = [(each.team, text_at(client, f"incidents/{each.id}/")) for each in Incident.objects.all()]
    assert sorted((team, entry in page, "no email address" in page) for team, page in pages) == [
        ("messaging", False, False),
        *[("payments", True, True)] * 2,
    ]


def test_one_lost_reply_is_not_a_failing_provider(world, client_of):
    operator, outsider = client_of("operator"), client_of("outsider")
    world.unknown_payout()
    assert len(world.bank.effects()) == 1
    assert "bank Some errors" in text_at(operator, "providers/")
    assert "bank No recent calls" in text_at(outsider, "providers/")
    assert "your tenants alone" in text_at(outsider, "") and "tenants alone" not in text_at(operator, "")

    world.unknown_payout("second")
    world.unknown_payout("third")
    assert "bank Failing Calls with an error or in doubt, and no good send since: at least 3." in text_at(
        operator, "providers/"
    )
    assert "bank Failing Calls of some tenant" in text_at(outsider, "providers/")


def test_someone_who_lost_their_role_is_not_shown_as_on_call(world, client_of):
    operator, admin = world.users["operator"], world.users["administrator"]
    team = teams.set_up("spare", on_call=operator)
    turns = {"time_zone": "UTC", "first_day": world.now().date(), "changes_at": time(0)}
    rotations.save(admin, world.team, [operator], **turns)
    operator.groups.clear()
    roles.give(operator, "read-only")
    client = client_of("on-call")
    assert f"{team.name} operator Cannot work on cases" in text_at(client, "teams/")
    assert told(client, f"teams/{world.team.id}/rotation/", do="end").endswith("Nobody is on call.")


def test_a_shift_that_is_due_is_the_next_one(world, client_of):
    people = [world.users["on-call"], world.users["operator"]]
    turns = {"time_zone": "UTC", "first_day": world.now().date(), "changes_at": time(0)}
    rotations.save(people[0], world.team, people, **turns)
    world.clock.sleep(timedelta(days=7).total_seconds())
    page = text_at(client_of("read-only"), f"teams/{world.team.id}/")
    assert "on-call has been on call" in page and "Next is operator" in page


def test_someone_on_a_teams_mailing_list_is_not_told_that_they_get_no_mail(
    world, client_of, configure, mailoutbox
):
    configure(ALERTS={"EMAIL_TO": ["Operator@example.com"]})
    world.users["operator"].email = "operator@example.com"
    world.users["operator"].save()
    world.unknown_payout()
    assert mailoutbox[0].to == ["Operator@example.com"]
    assert "You get a team’s alerts by mail" in text_at(client_of("operator"), "preferences/")
    assert "you hear only in your inbox" in text_at(client_of("approver"), "preferences/")


def test_the_provider_of_our_own_mail_is_not_said_to_have_had_no_calls(world, client_of, configure, smtp):  # noqa: F811
    configure(ALERTS={"EMAIL_TO": ["gone@example.com"]})
    smtp.refused.add("gone@example.com")
    world.unknown_payout()
    page = text_at(client_of("operator"), "providers/")
    assert "reconcile.alert.email Calls not counted Open cases 1" in page


def test_a_redo_whose_reply_was_lost_is_not_said_to_be_undone(world, client_of):
    world.bank.script("reject")
    record = world.payout.start("P-1", {"amount": 100, "currency": "USD", "to": "seller"}, "acme")
    world.settle()
    proposal = world.proposed(record)
    world.bank.script("drop_reply")
    approvals.approve(world.users["approver"], proposal, proposal.digest)
    world.settle()
    assert (record.states(), len(world.bank.effects())) == ({"pay": "unknown"}, 1)
    assert "Redo: payout. Attempted, and went wrong: 1." in text_at(client_of("operator"), "inbox/")


def test_a_redo_that_a_restore_may_have_forgotten_is_not_said_to_be_unsent(world, client_of):
    proposal, backup_at = world.proposed(*world.exhausted(["R-1"])), world.now()
    approvals.approve(world.users["approver"], proposal, proposal.digest)
    recovery.declare("ann")
    recovery.confirm_restore("ann", backup_at)
    world.settle()
    page = text_at(client_of("operator"), "inbox/")
    assert "Left out, with no send on record for this proposal: 1." in page and "Not sent" not in page


def test_the_review_counts_cases_as_the_queue_does(world, client_of):
    assert world.half_done_report().cases.open().count() > 1
    world.clock.sleep(86_400)
    for user in world.users.values():
        user.groups.clear()
    roles.give(world.users["read-only"], "read-only")
    page = text_at(client_of("read-only"), "review/")
    assert "overdue cases: 1." in page and "with no active owner: 1." in page
    assert "while in doubt only an approved redo sends it again" in page


def test_a_stage_that_has_just_become_due_is_not_stuck(world, client_of):
    record = world.report.start("R-1", {"to": "buyer@example.com"}, "acme")
    world.clock.sleep(3600)
    assert "Stages due for over 15 min: 1." in text_at(client_of("operator"), "review/")
    results.report(perform.perform(claims.claim_stage(stage_of(record, "file").id)))
    assert Stage.objects.get(name="completion").due_at < clock.now() - timedelta(minutes=15)
    assert "Stages due for over" not in text_at(client_of("operator"), "review/")


def test_the_audit_log_has_only_the_resume_that_lifted_the_pause(world, client_of):
    record = world.receipt.start("R-1", {"to": "buyer@example.com"}, "acme")
    for scope, target in (("provider", "bank"), ("record", record)):
        controls.pause(world.users["operator"], scope, target)
        for role in ("operator", "on-call"):
            controls.resume(world.users[role], scope, target)
    page = text_at(client_of("read-only"), "audit/")
    assert (page.count("operator Resumed"), page.count("on-call Resumed")) == (2, 0)


def test_a_lockout_after_good_sign_ins_does_not_say_that_they_failed(world, client, client_of, configure):
    configure(CONSOLE={"SIGN_IN_RATE": "1/d"})
    world.users["operator"].set_password("right")
    world.users["operator"].save()
    form = {"username": "operator", "password": "right"}
    assert client.post("/ops/sign-in/", form).status_code == 302
    client.logout()
    assert client.post("/ops/sign-in/", form).status_code == 429
    assert "operator Was locked out after too many tries" in text_at(client_of("read-only"), "audit/")


def test_a_refusal_names_every_role_that_may(world, client_of):
    teams.hand_over(world.users["administrator"], world.team, world.users["operator"])
    page = text_at(client_of("operator"), f"teams/{world.team.id}/")
    assert "Your role cannot change who is on call." in page
    teams.create(world.users["on-call"], "billing")
    assert str(roles.why_not_administer(world.users["on-call"])) == "Your role cannot manage users."


def test_the_audit_log_has_no_change_that_changed_nothing(world, client_of):
    record, approver = world.receipt.start("R-1", {}, "acme"), world.users["approver"]
    for user in (world.users["on-call"], world.users["outsider"]):
        roles.set_tenants(world.users["administrator"], user, None)
        controls.pause(user, "provider", "bank")
        controls.pause(user, "record", record)
        teams.add_member(user, world.team, approver)
        teams.set_escalation(user, world.team, world.users["operator"])
        teams.remove_member(user, world.team, world.users["read-only"])
    page = text_at(client_of("read-only"), "audit/")
    done = ("Paused", "Added a team member", "Changed who", "Removed a team member")
    assert [page.count(f"on-call {what}") for what in done] == [2, 1, 1, 0]
    assert [page.count(f"outsider {what}") for what in done] == [0, 0, 0, 0]


def test_a_pause_that_was_lifted_does_not_say_that_nothing_holds_the_calls(world, client_of):
    controls.pause(world.users["operator"], "operation", "payout")
    controls.pause(world.users["operator"], "provider", "bank")
    world.settle()
    controls.resume(world.users["operator"], "operation", "payout")
    page = text_at(client_of("on-call"), "inbox/")
    assert "paused payout Resumed" in page and "No longer held" not in page


def test_limits_that_each_account_has_are_not_given_as_the_providers(world, client_of):
    limits = {"dedupes_for": None, "rate": "5/s", "concurrency": 2}
    shops = Provider("shops", world.bank.url, accounts=lambda tenant: None, **limits)
    Operation("sale", "payments").stage(lambda call: Done(), name="sell", provider=shops)
    client = client_of("read-only")
    assert "Limit for each account 5 / 1 s, 2 at once" in text_at(client, "providers/")
    assert "At most 2 at once. Each account has these limits to itself." in text_at(client, "review/")


def test_the_review_does_not_say_that_only_a_person_can_settle_a_lost_reply(world, client_of):
    """A webhook or a statement can settle one too."""
    assert "no key, so a lost reply may be left for a person" in text_at(client_of("read-only"), "review/")
