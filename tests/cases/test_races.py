"""Real threads, each on its own connection. PostgreSQL is where they truly overlap."""

import threading
from functools import partial

import pytest
from django.db import connection, transaction

from reconcile import Done, Rejected
from reconcile.access import roles
from reconcile.cases import findings, grouping, locks, teams, triage
from reconcile.core.states import Source
from reconcile.engine import evidence
from reconcile.errors import Refused
from reconcile.models import Evidence
from reconcile.models.cases import Case, Incident
from reconcile.models.proposals import Proposal
from reconcile.proposals import approvals, proposing
from reconcile.retention import erasure
from reconcile.worker import inline
from tests.cases.conftest import at_once, fresh
from tests.support import stage_of, sweep_on_demand, wait_for

pytestmark = [pytest.mark.postgres, pytest.mark.django_db(transaction=True)]
ROUNDS = 5


def only_refusals(results):
    errors = [each for each in results if isinstance(each, Exception)]
    assert [each for each in errors if not isinstance(each, Refused)] == []
    return errors


def someone_waits():
    with connection.cursor() as cursor:
        cursor.execute("SELECT count(*) FROM pg_locks WHERE pg_backend_pid() = ANY(pg_blocking_pids(pid))")
        return cursor.fetchone()[0]


def against_locks_in_order(first, second, action):
    """Another transaction holds the first operation, and asks for the second once the action waits."""
    holding = threading.Event()

    @transaction.atomic
    def lock_both():
        locks.operations([first.id])
        holding.set()
        wait_for(someone_waits)
        locks.operations([second.id])

    results = at_once(lock_both, lambda: holding.wait(30) and action())
    assert [each for each in results if isinstance(each, Exception)] == []


def report(stage, outcome):
    return partial(evidence.take, evidence.Report(stage.id, outcome, Source.WEBHOOK))


@pytest.mark.parametrize("size", [1, 2], ids=["single", "bulk"])
def test_double_clicks_and_two_approvers_at_once_make_one_execution(size, lost, staff, clock):
    work = lost(ROUNDS * size, "neither")
    for n in range(ROUNDS):
        proposal = proposing.propose(staff.operator, work.stages[n * size : (n + 1) * size])
        clicks = [
            partial(approvals.approve, each, proposal, "", "may duplicate")
            for each in [staff.approver, staff.second] * 2
        ]
        assert only_refusals(at_once(*clicks)) == []
        assert proposal.approvals.count() == 1
    clock.settle()
    assert Evidence.objects.filter(kind="redo_granted").count() == ROUNDS * size
    assert sorted(each["ref"] for each in work.account.effects()) == sorted(
        each.reference for each in work.stages
    )


def test_two_needed_approvals_at_once_both_count(lost, staff, configure):
    configure(APPROVALS={"RULES": [{"approvers": 2}]})
    for stage in lost(ROUNDS).stages:
        proposal = proposing.propose(staff.operator, [stage])
        at_once(*(partial(approvals.approve, each, proposal) for each in (staff.approver, staff.second)))
        assert fresh(proposal).state == "running"


def test_of_people_proposing_a_stage_at_once_one_succeeds(lost, staff):
    work = lost(ROUNDS)
    for stage in work.stages:
        draft = Proposal.objects.get(operation=stage.operation)
        calls = [partial(proposing.propose, each, [stage]) for each in (staff.operator, staff.on_call)]
        only_refusals(at_once(*calls, partial(proposing.submit, staff.operator, draft)))
        assert proposing.open_for(stage.operation).get().state == "pending"


@pytest.mark.parametrize("size", [1, 2], ids=["single", "bulk"])
def test_evidence_racing_an_approval_always_keeps_the_stage_from_being_sent(size, lost, staff, clock):
    work = lost(ROUNDS * size, "neither")
    for n in range(ROUNDS):
        stages = list(work.stages[n * size : (n + 1) * size])
        approve = partial(
            approvals.approve, staff.approver, proposing.propose(staff.operator, stages), "", "may duplicate"
        )
        only_refusals(at_once(approve, sweep_on_demand, *(report(each, Done()) for each in stages)))
    clock.settle()
    assert work.account.effects() == []
    assert set(Proposal.objects.values_list("state", flat=True)) == {"void"}


def test_after_a_stop_the_receipts_match_the_ledger(lost, approved, staff, clock):
    work = lost(ROUNDS * 2)
    for n in range(ROUNDS):
        stages = list(work.stages[n * 2 : n * 2 + 2])
        proposal = approved(stages)
        sends = [partial(inline.run_due, each.operation_id) for each in stages]
        take = partial(triage.assign, staff.on_call, Case.objects.open(), staff.operator)
        only_refusals(
            at_once(partial(approvals.stop, staff.operator, proposal), *sends, sweep_on_demand, take)
        )
        clock.settle(within=60)
        for item in proposal.items.select_related("stage"):
            assert len(work.account.effects(item.stage.reference)) == {"done": 1, "dropped": 0}[item.status]


def test_cases_opened_at_once_share_one_incident_that_no_sweep_resolves_under_them(notice, clock, staff):
    operation, _ = notice(failures_are_final=True)
    stages = [operation.start(n).stages.get() for n in range(6)]
    clock.settle()
    twice = partial(findings.open_many, [findings.Finding("k", "differs")])
    assert (
        only_refusals(
            at_once(*(report(each, Rejected("Bounced.")) for each in stages), sweep_on_demand, twice, twice)
        )
        == []
    )
    sweep_on_demand()
    assert sorted((each.cases.count(), each.resolved_at) for each in Incident.objects.all()) == [
        (1, None),
        (6, None),
    ]


def hold_the_first_incident(monkeypatch):
    """Until another transaction waits for a lock. The event is set once it is held."""
    holding, join = threading.Event(), grouping._collecting

    def join_slowly(*arguments):
        incident = join(*arguments)
        if not holding.is_set():
            holding.set()
            wait_for(someone_waits)
        return incident

    monkeypatch.setattr(grouping, "_collecting", join_slowly)
    return holding


def test_a_hand_over_does_not_deadlock_with_cases_that_join_two_incidents(staff, monkeypatch):
    for reason in ("z", "a"):  # The order of their ids is not that of their causes.
        findings.open_many([findings.Finding(reason, reason)])
    holding = hold_the_first_incident(monkeypatch)

    def hand_over():
        holding.wait(30)
        return teams.hand_over(staff.on_call, "operations", staff.operator)

    more = partial(findings.open_many, [findings.Finding(f"{reason}2", reason) for reason in "az"])
    opened, moved = at_once(more, hand_over)
    assert (len(opened), moved) == (2, 2)


@pytest.mark.parametrize(("change", "to"), [(roles.set_roles, []), (roles.set_tenants, ["other"])])
def test_a_change_of_access_leaves_a_held_case_without_an_owner_to_the_sweep(change, to, lost, staff):
    first, second = lost(2).records
    first.cases.update(owner=None)
    second.cases.update(owner=staff.operator)
    with transaction.atomic():
        locks.operations([first.id])
        assert only_refusals(at_once(partial(change, staff.admin, staff.operator, to))) == []
        assert [first.cases.get().owner, second.cases.get().owner] == [None, staff.on_call]
    sweep_on_demand()
    assert [case.owner for case in Case.objects.all()] == [staff.on_call] * 2


def test_taking_a_stage_out_of_a_running_proposal_keeps_the_lock_order(lost, approved, staff, configure):
    configure(APPROVALS={"FIRST_BATCH": 1})
    work = lost(3)
    proposal = approved(work.stages)
    inline.run_due(work.record.id)
    shrink = partial(proposing.shrink, staff.operator, proposal, work.stages[2:])
    against_locks_in_order(*work.records[1:], shrink)
    assert [item.status for item in proposal.items.order_by("stage_id")] == ["done", "granted", "dropped"]


def test_a_proposal_that_lets_stages_go_and_then_stops_keeps_the_lock_order(notice, approved, clock):
    operation, account = notice(stages=("charge", "notify"))
    first, second = (operation.adopt(key, {}, {"charge": f"c{key}", "notify": f"n{key}"}) for key in "ab")
    clock.settle(within=60)
    proposal = approved([*first.stages.all(), *second.stages.all()])
    account.script("reject")
    inline.run_due(second.id)
    against_locks_in_order(first, second, sweep_on_demand)
    assert fresh(proposal).state == "stopped"
    assert proposal.items.get(stage=stage_of(second, "notify")).why == "blocked"


@pytest.mark.parametrize("remove", [erasure.erase, erasure.purge])
def test_erasure_locks_a_bulk_proposal_before_its_operations(remove, lost, approved, run_out):
    work = lost(2)
    proposal = run_out(approved(work.stages, reason="The buyer rang."))
    holding = threading.Event()

    @transaction.atomic
    def lock_in_order():
        locks.proposal(proposal)
        holding.set()
        wait_for(someone_waits)
        locks.operations([work.record.id])

    results = at_once(
        lock_in_order, lambda: holding.wait(30) and remove(erasure.finished(), [work.record.id])
    )
    assert (results, fresh(proposal).reason) == ([None, 1], "")
