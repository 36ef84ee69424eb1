"""What the pages of teams and providers say in states where the usual sentence would be false."""

import pytest

from reconcile.access import roles
from reconcile.cases import controls, cover, teams
from reconcile.models.access import AuditEntry
from tests.console.reading import text_at, told

pytestmark = pytest.mark.sqlite


def test_a_hand_over_counts_only_the_cases_that_changed_hands(world, configure):
    configure(CASES={"DEFAULT_OWNER": "on-call"})  # So they keep the case that the next person may not see.
    world.finding()
    world.finding("row-18", "globex")
    assert teams.hand_over(world.users["on-call"], "payments", world.users["outsider"]) == 1
    assert AuditEntry.objects.get(action="hand_over").details["count"] == 1


def test_a_limited_user_is_not_told_that_a_team_has_nothing_open(world, client_of):
    world.finding()
    assert "Open cases Nothing in your tenants." in text_at(client_of("outsider"), f"teams/{world.team.id}/")


def test_a_limited_person_on_call_does_not_stand_in_for_every_tenant(world):
    team = teams.set_up("payments", on_call=world.users["outsider"], escalate_to=world.users["operator"])
    roles.set_active(world.users["administrator"], team.escalate_to, False)
    assert cover.escalation_gap(team).endswith(
        "outsider stands in for their own tenants. Cases that neither can take stay as they are."
    )


def test_resuming_promises_only_what_it_did(world, client_of):
    for scope, target in (("provider", "bank"), ("operation", "payout")):
        controls.pause(world.users["on-call"], scope, target)
    form, client = {"do": "resume", "scope": "operation", "target": "payout"}, client_of("on-call")
    assert "This pause is lifted." in told(client, "providers/pause/", **form)
    assert told(client, "providers/pause/", **form) == "It was not paused, so nothing has changed."


def test_a_pause_is_not_said_to_hold_a_watched_queue(world, client_of, configure):
    sentence, client = "its own queue still runs it", client_of("on-call")
    assert sentence not in text_at(client, "providers/")
    configure(WATCH=["django_q"])
    assert sentence in text_at(client, "providers/")


def test_a_reader_is_told_of_both_roles_that_can_add_a_team(client_of):
    assert "Your role cannot change teams." in text_at(client_of("read-only"), "teams/")
