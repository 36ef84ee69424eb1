"""The pages of teams: who is on duty, hand-overs, rotations, and a team's name."""

from datetime import timedelta
from zoneinfo import ZoneInfo

import pytest
from django.contrib.auth.models import User

from reconcile.access import roles
from reconcile.cases import teams, triage
from reconcile.models import OperationRecord
from reconcile.models.cases import Case, Incident, Team
from reconcile.models.rotations import Override, Rotation
from tests.console.reading import field, text_at, text_of, told


def test_a_deactivated_on_call_or_escalation_contact_is_not_shown_on_duty(world, client_of):
    users, client = world.users, client_of("administrator")
    lead = roles.give(User.objects.create_user("lead"), "operator")
    teams.set_escalation(users["on-call"], world.team, lead)
    roles.set_active(users["administrator"], lead, False)
    pages = ("teams/", f"teams/{world.team.id}/")
    for page in pages:
        said = "payments escalates to lead, who is deactivated or cannot work on cases. on-call stands in"
        assert said in text_at(client, page)
    assert "lead (cannot work on cases)" in text_at(client, pages[1])
    roles.set_active(users["administrator"], users["on-call"], False)
    for page in pages:
        text = text_at(client, page)
        assert "Nobody is on call for payments, so that duty falls to operator." in text
        assert "on-call Deactivated" in text and "has been on call" not in text and "Nobody stands in" in text
    assert world.finding().owner == users["operator"]


@pytest.mark.parametrize(
    ("choices", "said", "owners"),
    [
        (
            ["move_cases"],
            [
                "From on-call to operator: 1 outsider has no access to their tenant. payout acme",
                "Staying with on-call: 1 A person chose this owner. payout taken",
                "From on-call to outsider: 1 payout globex",
            ],
            ["operator", "outsider", "on-call"],
        ),
        (
            ["move_cases", "move_assigned"],
            ["From on-call to outsider: 2"],
            ["operator", "outsider", "outsider"],
        ),
        ([], ["Staying with on-call: 2 You chose not to move them."], ["on-call"] * 3),
    ],
)
def test_a_hand_over_says_beforehand_where_each_case_will_go(
    choices, said, owners, world, client_of, configure
):
    configure(CASES={"DEFAULT_TEAM": "payments"})  # The outgoing person is then no fallback owner afterwards.
    client, on_call = client_of("on-call"), world.users["on-call"]
    keys = {"acme": "acme", "globex": "globex", "taken": "globex"}
    cases = [world.case_of(world.unknown_payout(key, tenant=tenant)) for key, tenant in keys.items()]
    triage.assign(on_call, cases[2], on_call)
    form = {"person": world.users["outsider"].pk, **dict.fromkeys(choices, "on")}
    preview = client.get(f"/ops/teams/{world.team.id}/hand-over/", form)
    assert [sentence for sentence in said if sentence not in text_of(preview)] == []
    form |= {"do": "hand-over", "seen": field(preview, "seen")}
    message = told(client, f"teams/{world.team.id}/", **form)
    assert [Case.objects.get(id=case.id).owner.username for case in cases] == owners
    assert all(f"{name} {owners.count(name)}" in message for name in owners)
    assert told(client, f"teams/{world.team.id}/", **form) == message
    form["person"] = on_call.pk
    assert told(client, f"teams/{world.team.id}/", **form).endswith("It is now: outsider.")


def test_a_team_that_exists_in_any_letter_case_is_not_made_again(world, client_of):
    client = client_of("administrator")
    assert told(client, "teams/", name="support").startswith("The team is made")
    for name in ("support", " Support "):
        assert told(client, "teams/", name=name) == "There is a team called support already."
    assert Team.objects.filter(name__iexact="support").count() == 1


def test_a_team_is_renamed_or_removed_with_its_work_unless_the_code_names_it(world, client_of):
    client, users = client_of("on-call"), world.users
    team, record = teams.set_up("suport", on_call=users["operator"]), world.unknown_payout()
    triage.assign(users["on-call"], world.case_of(record), None, "suport")
    for model in (OperationRecord, Incident):
        model.objects.update(team="suport")

    def work():
        return {model.objects.get().team for model in (OperationRecord, Case, Incident)}

    path = f"teams/{team.id}/"
    assert "called payments already" in told(client, path, do="rename", name="Payments")
    assert told(client, path, do="rename", name="support", seen="suport") == "The team is renamed."
    assert "It is now: support." in told(client, path, do="rename", name="help", seen="suport")
    assert work() == {"support"} and world.case_of(record).owner == users["operator"]
    assert "Choose the team that takes over" in told(client, path, do="delete")
    assert told(client, path, do="delete", into="payments") == "The team support is removed."
    assert work() == {"payments"} and world.case_of(record).owner == users["on-call"]
    for action in ("rename", "delete"):
        assert "Change that first" in told(client, f"teams/{world.team.id}/", do=action, name="other")


def test_a_stale_escalation_or_rotation_is_refused_and_keeps_what_was_typed(world, client_of):
    client, path = client_of("on-call"), f"teams/{world.team.id}/"
    operator, on_call = (world.users[name].pk for name in ("operator", "on-call"))
    assert told(client, path, do="escalate", person=operator, seen="") == "The escalation is saved."
    assert "It is now: operator." in told(client, path, do="escalate", person=on_call, seen="")

    path += "rotation/"
    yesterday = (world.now() - timedelta(days=1)).date()
    form = {"do": "save", "people": [on_call, "", operator], "days": 7, "move_cases": "on"}
    form |= {"first_day": yesterday, "changes_at": "09:00", "time_zone": "UTC"}
    assert told(client, path, **form) == "The rotation is saved. on-call is on call."
    form["seen"] = field(client.get(f"/ops/{path}"), "seen")
    assert "operator is on call" in told(client, path, **{**form, "people": [operator, on_call]})
    refused = client.post(f"/ops/{path}", {**form, "days": 14})
    assert "These are reset: “People, in order”." in text_of(refused)
    assert (field(refused, "days"), Rotation.objects.get().days) == ("14", 7)
    assert refused.text.index(f'"{operator}" selected') < refused.text.index(f'"{on_call}" selected')


@pytest.mark.long
@pytest.mark.parametrize("phone", [False, True])
def test_a_lead_sets_up_a_rotation_and_an_override_in_a_browser(phone, browser, world, tmp_path):
    def press(name, role="button"):
        with page.expect_navigation():
            page.get_by_role(role, name=name, exact=True).click()

    def look(name):
        browser.check(page)
        page.screenshot(path=tmp_path / f"{name}.png", full_page=True)

    world.unknown_payout(), world.finding(), world.unknown_payout("P-8", tenant="globex")
    page = browser.open(world.users["on-call"], phone=phone, timezone_id="Europe/London")
    page.goto(f"/ops/teams/{world.team.id}/")
    press("Set up a rotation", "link")
    page.get_by_label("Person 3").select_option(label="outsider")
    page.get_by_label("Time zone").select_option("Asia/Shanghai")
    page.get_by_label("shift begins on").fill(f"{world.now() - timedelta(days=2):%Y-%m-%d}")
    look("new")
    press("Save the rotation")
    start = (
        (world.now() + timedelta(days=2))
        .astimezone(ZoneInfo("Asia/Shanghai"))
        .replace(second=0, microsecond=0)
    )
    page.get_by_label("Who stands in").select_option(label="operator")
    page.get_by_label("From", exact=True).fill(f"{start:%Y-%m-%dT%H:%M}")
    page.get_by_label("Until", exact=True).fill(f"{start + timedelta(days=1):%Y-%m-%dT%H:%M}")
    press("Add an override")
    assert Override.objects.get().starts_at == start
    names = page.locator("tbody td:first-child").all_inner_texts()
    assert names[:6] == ["on-call", "operator", "on-call", "operator", "outsider", "on-call"]
    look("rotation")
    press("payments", "link")
    assert "Next is operator" in page.inner_text("main")
    look("team")
    page.get_by_label("Who is on call next").select_option(label="outsider")
    press("Preview the hand-over")
    look("hand-over")
    press("Hand over")
    page.goto("/ops/teams/")
    look("teams")
    page.get_by_label("Name of a new team").fill("suport")
    press("Add a team")
    page.get_by_role("button", name="Rename or remove…").click()
    page.get_by_label("New name").fill("support")
    look("rename")
    with page.expect_navigation():
        page.keyboard.press("Enter")
    page.get_by_role("button", name="Rename or remove…").click()
    page.get_by_role("button", name="Remove the team…").click()
    press("Remove the team")
    assert "The team support is removed." in page.inner_text("main")
