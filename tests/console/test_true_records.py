"""Trends, teams, providers and the audit log tell only of what took place."""

from reconcile.cases import teams
from reconcile.models.proposals import Proposal
from reconcile.proposals import approvals
from reconcile.restores import recovery
from reconcile.statements import service
from reconcile.statements.finder import Scope
from tests.console.reading import text_at, told
from tests.console.scene import statement_of


def _apply_and_withdraw(world, client, stage):
    operator, approver = world.users["operator"], world.users["approver"]
    statement = service.receive(operator, "s.csv", [statement_of(stage.reference)], Scope("bank"))
    approvals.approve(approver, service.apply(operator, statement, statement.digest))
    world.settle()
    told(client, f"statements/{statement.id}/withdraw/", reason="Wrong file.")
    approvals.approve(approver, Proposal.objects.latest("id"))
    world.settle()
    stage.refresh_from_db()
    assert stage.state == "unknown"


def test_a_stage_that_is_unknown_again_is_not_both_counted_and_left_out(world, client_of):
    client = client_of("operator")
    _apply_and_withdraw(world, client, world.unknown_payout().stages.get())
    page = text_at(client, "trends/")
    assert (
        "With a person 1" in page and "Stages that are unknown now: 1. Local stages and watched jobs" in page
    )


def test_a_team_that_keeps_its_name_is_not_said_to_be_renamed(world, client_of):
    client, team = client_of("on-call"), teams.set_up("spare", on_call=world.users["on-call"])
    assert told(client, f"teams/{team.id}/", do="rename", name="spare") == "The team has that name already."
    assert "on-call Renamed a team" not in text_at(client, "audit/")


def test_a_form_that_chose_no_column_is_not_logged_as_mapping_them(world, client_of):
    client, file = client_of("operator"), b"Order,Value\nrc4kq7,12.50\n"
    statement = service.receive(world.users["operator"], "s.csv", [file], Scope("bank"))
    told(client, f"statements/{statement.id}/mapping/")
    assert "No column is known to hold our reference" in text_at(client, f"statements/{statement.id}/")
    assert "operator Set how a statement is read" in text_at(client, "audit/")


def test_a_provider_that_nobody_paused_is_not_said_to_be_paused_by_a_hold(world, client_of):
    recovery.declare("ann")
    world.payout.start("k", {"amount": 5, "currency": "USD", "to": "buyer"}, "acme")
    assert "bank Held" in text_at(client_of("operator"), "")
    assert "Held until the database is confirmed" in text_at(client_of("operator"), "providers/")
