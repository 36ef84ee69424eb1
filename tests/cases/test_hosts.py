"""What a host project may lack, or get wrong."""

import json

import pytest
from django.contrib.auth.backends import ModelBackend

from reconcile import checks
from reconcile.models.proposals import Proposal
from reconcile.proposals import policy
from tests.cases.conftest import case_of, fresh, person
from tests.cases.test_commands import run
from tests.support import stage_of, sweep_on_demand


@pytest.fixture
def break_the_directory(monkeypatch):
    def down(*arguments, **options):
        raise ConnectionError("The directory server is down.")

    return lambda: monkeypatch.setattr(ModelBackend, "has_perm", down)


def test_in_a_project_where_nobody_has_a_role_the_team_is_named_as_the_owner(
    lost, django_capture_on_commit_callbacks
):
    person("customer")
    lost(operation={"team": "payments"})

    def shown():
        return json.loads(run("show", "notice", "k0", "--json"))["stages"]["notify"]["case"]

    assert shown() == {
        "reason": "missing",
        "team": "payments",
        "owner": "team:payments",
        "next_action": "Propose a redo of this stage alone.",
    }
    with django_capture_on_commit_callbacks(execute=True):
        person("operator-1", "operator")
    assert shown()["owner"] == "operator-1"


def test_a_failing_authentication_backend_does_not_keep_a_case_from_opening(
    lost, staff, break_the_directory, monkeypatch
):
    break_the_directory()
    case = case_of(lost().record)
    assert (case.state, case.owner) == ("missing", None)
    monkeypatch.undo()
    sweep_on_demand()
    assert fresh(case).owner == staff.on_call


def test_a_failing_authentication_backend_drops_the_redo_and_holds_up_no_other_work(
    lost, approved, break_the_directory, clock
):
    work = lost()
    proposal = approved(work.stages)
    other = work.operation.start("other", {"amount": 1, "currency": "EUR"})
    break_the_directory()
    clock.settle(within=60)
    assert (stage_of(work.record).state, len(stage_of(work.record).facts.sends)) == ("missing", 1)
    assert stage_of(other).state == "done"
    assert "could not be checked" in proposal.items.get().why


@pytest.mark.parametrize(
    ("here", "there", "needed"),
    [
        ("production", "prod", 2),
        ("prod", "Production", 2),
        ("Staging", "staging", 2),
        ("production", "staging", 1),
    ],
)
def test_the_spelling_of_an_environment_does_not_switch_a_rule_off(here, there, needed, configure):
    configure(ENVIRONMENT=here, APPROVALS={"RULES": [{"environment": there, "approvers": 2}]})
    assert policy.requirements(Proposal(action="redo"), {}) == [[needed, ""]]


@pytest.mark.parametrize("rule", [{"operation": "refunds"}, {"action": "Redo"}])
def test_a_rule_that_can_never_apply_is_warned_of(rule, configure):
    configure(APPROVALS={"RULES": [rule, {"operation": "refund", "action": "statement"}]})
    (warning,) = (found for found in checks.check() if found.id.startswith("reconcile.W02"))
    assert (warning.id, repr(*rule.values()) in warning.msg) == ("reconcile.W020", True)
