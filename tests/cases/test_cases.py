from datetime import timedelta

import pytest
from django.contrib.auth import get_user_model
from django.db import IntegrityError, connection, transaction
from django.test.utils import CaptureQueriesContext

from reconcile import Absent, Done, Operation, Provider, Rejected
from reconcile.access import groups, roles
from reconcile.cases import (
    controls,
    escalation,
    findings,
    incidents,
    lifecycle,
    notes,
    teams,
    triage,
    wording,
)
from reconcile.cases.findings import Finding
from reconcile.cases.reasons import REASONS, NextAction
from reconcile.core.states import Concern, Source
from reconcile.db import clock as time
from reconcile.engine import evidence, listeners
from reconcile.errors import Refused
from reconcile.models import Attempt, Evidence, OperationRecord, Stage
from reconcile.models.access import AuditEntry
from reconcile.models.cases import Case, Incident, Note
from reconcile.models.proposals import Item, Proposal
from reconcile.notifications import alerts
from reconcile.proposals import closing, receipts
from reconcile.retention import cases
from reconcile.testing.postgres import free_port
from reconcile.worker import inline, sweep, tasks
from tests.cases.conftest import case_of, fresh, person
from tests.support import KINDS, declare_notice, stage_of, sweep_on_demand


def tell(record, outcome, source=Source.WEBHOOK):
    evidence.take(evidence.Report(stage_of(record).id, outcome, source))


@pytest.mark.parametrize("kind", KINDS)
def test_job_t4_exhausted_work_keeps_its_identity_error_next_action_and_owner(kind, notice, clock, staff):
    teams.set_up("payments", on_call=staff.operator)
    operation, account = notice(kind, operation={"team": "payments"})
    account.script("rate_limit", times=None, retry_after="0")
    record = operation.start("order-7", {}, "acme")
    clock.settle(within=600)
    stage, case = stage_of(record), case_of(record)
    assert (stage.state, fresh(record).status, stage.attempts.count()) == ("failed", "failed", 3)
    assert "429" in stage.last_error
    assert (case.reason, case.team, case.owner, case.operation.key) == (
        "exhausted",
        "payments",
        staff.operator,
        "order-7",
    )
    assert "propose a redo" in wording.next_action(case)
    assert case.deadline - case.opened_at == timedelta(hours=4)
    assert operation.start("order-7", {}, "acme").id == record.id
    clock.settle(within=600)
    assert (len(account.requests()), account.effects()) == (3, [])


@pytest.mark.parametrize(
    ("kind", "reason", "sends"),
    [
        ("both", "missing", 3),
        ("dedupes", "unknown", 3),
        ("looks_up", "missing", 1),
        ("neither", "unknown", 1),
    ],
)
def test_job_5_a_failing_provider_gets_bounded_sends_and_the_work_gets_an_owner(
    kind, reason, sends, notice, clock, staff
):
    operation, account = notice(kind)
    account.script("fail", times=None)
    record = operation.start("k")
    clock.settle()
    assert sum(each["method"] == "POST" for each in account.requests()) == sends
    assert (case_of(record).reason, case_of(record).owner) == (reason, staff.on_call)
    assert stage_of(record).due_at is None


def test_a_case_commits_with_its_concern_or_not_at_all(notice, clock):
    record = notice(failures_are_final=True)[0].start("k")
    clock.settle()
    with pytest.raises(ZeroDivisionError), transaction.atomic():
        tell(record, Rejected("It bounced."))
        assert case_of(record).reason == "reversed"
        raise ZeroDivisionError
    assert (stage_of(record).state, Case.objects.count(), Incident.objects.count()) == ("done", 0, 0)


def test_the_database_allows_one_open_case_for_a_stage(lost):
    second = case_of(lost().record)
    second.pk = None
    with pytest.raises(IntegrityError), transaction.atomic():
        second.save()


def test_a_case_stays_open_through_a_redo_and_closes_when_the_stage_is_done(lost, approved, staff, clock):
    work = lost(account={"deliver_after": None}, lookup_after=[1, 500])
    approved(work.stages)
    clock.settle(within=10)
    case = case_of(work.record)
    assert (case.state, case.closed_at, case.next_action) == ("accepted", None, "wait")
    assert "back with the engine" in str(triage.why_not_close(staff.operator, case))
    work.account.set_status(work.account.effects()[0]["id"], "delivered")
    clock.settle()
    assert (fresh(case).resolution, Case.objects.count()) == ("done", 1)
    assert fresh(case.incident).resolved_at


def test_a_case_takes_a_new_reason_and_with_it_a_new_incident(lost, staff):
    work = lost(kind="neither")
    case = case_of(work.record)
    triage.acknowledge(staff.operator, case)
    tell(work.record, Done(amount=999))
    now = fresh(case)
    assert (now.reason, now.acknowledged_at, now.incident.reason) == ("mismatch", None, "mismatch")
    assert fresh(case.incident).resolved_at


def test_cancelling_closes_the_case_only_if_nothing_is_in_doubt(lost, staff):
    absent, unknown = lost().record, lost(kind="neither", name="other").record
    for record in (absent, unknown):
        controls.cancel(staff.operator, record, "Not wanted.")
    assert (case_of(absent).resolution, case_of(unknown).closed_at) == ("cancelled", None)
    assert not Proposal.objects.filter(state="draft").exists()
    assert "already" in str(controls.why_not_cancel(staff.operator, unknown))


@pytest.mark.parametrize("reason", ["missing", "mismatch"])
def test_work_that_expires_under_its_case_is_no_longer_offered_a_redo(reason, lost, staff, clock):
    record = lost(operation={"expires_after": 3600}).record
    if reason == "mismatch":
        tell(record, Done(amount=999))
    assert "propose a redo" in wording.next_action(case_of(record)).lower()
    clock.sleep(3600)
    sweep_on_demand()
    case = case_of(record)
    assert (case.reason, case.closed_at) == (reason, None)
    assert "cannot be redone" in wording.next_action(case)
    assert not Proposal.objects.filter(state="draft").exists()
    assert closing.close_cases(staff.operator, case, "Sent by hand.") == 1


@pytest.mark.parametrize("ending", ["expired", "cancelled"])
def test_a_case_that_opens_too_late_for_a_redo_offers_none(ending, lost, staff, clock):
    record = lost(kind="neither", operation={"expires_after": 3600}).record
    if ending == "expired":
        clock.sleep(3600)
        tell(record, Absent(), Source.PERSON)
    else:
        controls.cancel(staff.operator, record)
        tell(record, Done(amount=999))
    assert (stage_of(record).state, case_of(record).next_action) == ("missing", "no_redo")
    assert not Proposal.objects.exists()


def test_a_case_about_our_own_set_up_closes_when_that_is_put_right(notice, clock, staff):
    operation, _ = notice(account={"deliver_after": None}, lookup_after=[9000])
    record = operation.start("k")
    clock.sleep(200)
    sweep.flag_unserved()
    assert case_of(record).reason == "no_worker"
    with pytest.raises(Refused, match="cause is still there"):
        closing.close_cases(staff.operator, case_of(record), "Seen.")
    clock.settle(within=10)
    assert (stage_of(record).state, case_of(record).resolution) == ("accepted", "cleared")


def test_paused_work_with_no_worker_keeps_one_case_however_often_it_is_looked_at(notice, clock, staff):
    operation, _ = notice()
    operation.pause()
    record = operation.start("k")
    for _ in range(3):
        clock.sleep(200)
        sweep.flag_unserved()
        inline.run_due(record.id)
    assert list(Case.objects.values_list("reason", "closed_at")) == [("no_worker", None)]
    operation.resume()
    inline.run_due(record.id)
    assert case_of(record).resolution


def test_a_case_about_a_failing_on_change_stays_one_case_and_closes_when_it_works(notice, clock):
    operation, broken = notice()[0], [True]
    operation.stages["notify"].on_change(lambda change: 1 / (not broken))
    record = operation.start("k")
    clock.settle(within=60)
    assert list(Case.objects.values_list("reason", "state", "closed_at")) == [("hook_failed", "done", None)]
    broken.clear()
    clock.settle()
    assert case_of(record).resolution == "done"


def test_accepted_unknown_leaves_the_state_and_reopens_only_on_news(lost, staff, clock):
    work = lost(lookup_lag=None)
    with pytest.raises(Refused, match="Say why"):
        closing.close_cases(staff.operator, case_of(work.record), " ")
    closing.close_cases(staff.operator, case_of(work.record), "The buyer does not mind.")
    controls.look_up_now(staff.operator, work.stages)
    clock.settle()
    case = case_of(work.record)
    assert (case.resolution, case.closed_by, stage_of(work.record).state) == (
        "accepted_unknown",
        "operator-1",
        "unknown",
    )
    assert case.notes.get().text == "The buyer does not mind."
    tell(work.record, Done(provider_ref="a"))
    tell(work.record, Done(provider_ref="b"))
    duplicate = case_of(work.record)
    assert (duplicate.reason, duplicate.closed_at) == ("duplicate", None)
    closing.close_cases(staff.operator, duplicate, "Refunded the second.")
    assert (fresh(duplicate).resolution, stage_of(work.record).state) == ("reviewed", "done")


def test_closing_a_case_ends_its_draft_but_waits_for_a_submitted_proposal(lost, staff, approved):
    work = lost(2)
    approved(work.stages[:1])
    assert closing.close_cases(staff.operator, Case.objects.all(), "Let it go.") == 1
    assert Proposal.objects.get(operation=work.records[1]).ended_why == "case_closed"
    assert case_of(work.record).closed_at is None


def test_a_snoozed_case_escalates_once_after_it_wakes(lost, staff, clock):
    teams.set_up("operations", on_call=staff.operator, escalate_to=staff.on_call)
    work = lost(3)
    snoozed, seen, ignored = (case_of(each) for each in work.records)
    triage.snooze(staff.operator, snoozed, time.now() + timedelta(hours=6))
    triage.acknowledge(staff.operator, seen)
    for bad in (timedelta(seconds=-1), timedelta(days=31)):
        with pytest.raises(Refused, match="within the next 30 days"):
            triage.snooze(staff.operator, seen, time.now() + bad)
    clock.sleep(5 * 3600)
    sweep_on_demand()
    assert [bool(fresh(each).escalated_at) for each in (snoozed, seen, ignored)] == [False, True, True]
    assert (fresh(seen).owner, fresh(ignored).owner) == (staff.operator, staff.on_call)
    clock.sleep(2 * 3600)
    sweep_on_demand()
    assert fresh(snoozed).escalated_at
    assert fresh(seen.incident).level == 2


def test_the_queries_for_opening_cases_do_not_grow_with_their_number(clock, staff):
    operation = Operation("letter")
    operation.stage(lambda call: Done(), name="send", provider=Provider("post", dedupes_for=None))
    counts = []
    for size in (1, 2, 20):
        ids = [stage_of(operation.adopt(f"{size}/{n}")).id for n in range(size)]
        with CaptureQueriesContext(connection) as queries:
            evidence.take_many(evidence.Report(each, Absent(), Source.PERSON) for each in ids)
            evidence.take_many(evidence.Report(each, Done(), Source.PERSON) for each in ids)
            evidence.take_many(evidence.Report(each, Rejected("No."), Source.PERSON) for each in ids)
        counts.append(len(queries))
    assert Case.objects.open().count() == 23
    assert Proposal.objects.count() == 23
    assert counts[2] <= counts[1]


def test_healthy_work_and_an_idle_sweep_cost_next_to_nothing(
    lost, notice, clock, staff, django_assert_max_num_queries
):
    lost(2)
    notice(name="well")[0].start("k")
    clock.settle()
    stage = Stage.objects.select_related("operation").get(provider="well")
    with django_assert_max_num_queries(0):
        for observe in (alerts.observe, receipts.observe, lifecycle.observe):
            observe([listeners.StageChange(stage, "sending", "", 0)], time.now())
    with django_assert_max_num_queries(3):
        assert not sweep_on_demand()
        escalation.relieve_deactivated()


def test_cases_that_nobody_can_own_cost_the_sweep_little_until_somebody_can(
    lost, django_assert_max_num_queries
):
    case = case_of(lost().record)
    with django_assert_max_num_queries(2):
        sweep_on_demand()
    customer = person("customer")
    with CaptureQueriesContext(connection) as queries:
        sweep_on_demand()
    assert [query for query in queries if "UPDATE" in query["sql"]] == []
    customer.groups.add(groups.of_roles()["operator"])  # As a host does, with no signal of ours.
    sweep_on_demand()
    assert (fresh(case).owner, fresh(case.incident).owner) == (customer, customer)


def test_every_concern_is_a_reason_with_a_next_action_of_its_own():
    assert [code for code in Concern if REASONS[code].next_action == NextAction.INVESTIGATE] == []


def test_a_finding_opens_one_case_ever_and_outlives_its_stage_being_well(notice, clock, staff):
    record = notice()[0].start("k", {}, "acme")
    clock.settle()
    found = [
        Finding("a", "only_at_provider", provider="notice"),
        Finding("b" * 300, "only_here", stage_id=stage_of(record).id),
    ]
    _, case = findings.open_many([*found, found[0]])
    tell(record, Done())
    case = fresh(case)
    assert (case.tenant, case.operation, case.owner, case.closed_at) == ("acme", record, staff.on_call, None)
    closing.close_cases(staff.operator, case, "It is in the next file.")
    assert (findings.open_many(found), Case.objects.open().get().key) == ([], "a")


def test_purging_and_erasing_leave_the_audit_trail_whole(lost, approved, run_out, staff):
    work = lost()
    notes.add(staff.operator, work.record, "Rang the buyer at home.")
    assert OperationRecord.objects.filter(cases.held()).get() == work.record
    run_out(approved(work.stages, reason="The buyer asked."))
    assert not OperationRecord.objects.filter(cases.held()).exists()
    trail = list(AuditEntry.objects.order_by("id").values())
    OperationRecord.objects.update(purged_at=time.now())
    cases.release([work.record.id])
    for model in (Evidence, Attempt, Stage):
        model.objects.all().delete()
    get_user_model().objects.all().delete()
    connection.check_constraints()
    assert list(AuditEntry.objects.order_by("id").values()) == trail
    assert [each["action"] for each in trail] == ["note", "propose", "approve"]
    assert "buyer" not in str([trail, *Note.objects.values(), *Proposal.objects.values()])
    assert Item.objects.get().status == "done"


class TestOwners:
    def test_the_stated_default_comes_before_a_guess_and_the_console_is_warned(self, lost, staff, configure):
        configure(CASES={"DEFAULT_OWNER": "manager", "DEFAULT_TEAM": "platform"})
        manager = person("manager", "operator")
        case = case_of(lost().record)
        assert (case.team, case.owner, case.routing) == ("platform", manager, "fallback")
        assert "Nobody is on call for platform, so that duty falls to manager." in teams.warnings()
        teams.hand_over(staff.on_call, "platform", staff.operator, move_cases=False)
        assert (fresh(case).owner, fresh(case.incident).owner) == (staff.operator, staff.operator)
        assert not any("for platform" in each for each in teams.warnings())

    def test_with_no_users_the_case_opens_and_the_first_who_can_see_it_gets_it(self, lost):
        case = case_of(lost().record)
        assert (case.team, case.owner) == ("operations", None)
        person("customer")
        sweep_on_demand()
        assert fresh(case).owner is None
        root = get_user_model().objects.create(username="root", is_superuser=True)
        sweep_on_demand()
        assert (fresh(case).owner, fresh(case.incident).owner) == (root, root)

    @pytest.mark.parametrize("role", ["read-only", "approver", "administrator"])
    def test_someone_who_cannot_work_on_a_case_never_gets_one(self, role, lost, configure):
        configure(CASES={"DEFAULT_OWNER": "onlooker"})
        onlooker = person("onlooker", role)
        teams.set_up("operations", on_call=onlooker, escalate_to=onlooker)
        case = case_of(lost().record)
        assert (case.owner, case.incident.owner) == (None, None)
        warnings = " ".join(teams.warnings())
        assert "Nobody is on call for operations, and no user has a role" in warnings
        assert "onlooker, is not an active user who can work on cases" in warnings
        on_call = person("on-call", "on-call")
        for give, what in [
            (triage.assign, case),
            (incidents.assign, case.incident),
            (teams.hand_over, "operations"),
            (teams.set_escalation, "operations"),
        ]:
            with pytest.raises(Refused, match="no role that can work on cases"):
                give(on_call, what, onlooker)

    @pytest.mark.parametrize(
        "how", ["saved", "updated", "deleted", "leaves", "loses_role", "only_reads", "loses_tenant"]
    )
    def test_when_the_owner_goes_their_cases_go_to_whoever_is_on_call(
        self, how, lost, staff, django_capture_on_commit_callbacks
    ):
        owner = staff.operator
        teams.set_up("operations", on_call=staff.on_call, members=[owner])
        case = case_of(lost().record)
        triage.assign(owner, case, owner)
        assert fresh(case).acknowledged_at
        if how == "saved":
            with django_capture_on_commit_callbacks(execute=True):
                owner.is_active = False
                owner.save()
        elif how in ("updated", "deleted"):
            found = get_user_model().objects.filter(pk=owner.pk)
            found.update(is_active=False) if how == "updated" else found.delete()
            tasks.run()
        elif how == "leaves":
            teams.remove_member(staff.admin, "operations", owner)
        else:
            with django_capture_on_commit_callbacks(execute=True):
                if how == "loses_tenant":
                    roles.set_tenants(staff.admin, owner, ["other"])
                else:
                    roles.set_roles(staff.admin, owner, ["read-only"] if how == "only_reads" else [])
        assert (fresh(case).owner, fresh(case).acknowledged_at) == (staff.on_call, None)

    def test_a_hand_over_moves_the_duty_cases_and_leaves_those_that_a_person_chose(self, lost, staff):
        teams.set_up("operations", on_call=staff.on_call)
        by_duty, chosen = (case_of(each) for each in lost(2).records)
        triage.assign(staff.on_call, chosen, staff.on_call)
        assert teams.hand_over(staff.on_call, "operations", staff.operator, "One is waiting.") == 1
        assert (fresh(by_duty).owner, fresh(chosen).owner) == (staff.operator, staff.on_call)
        assert teams.teams_of(staff.operator) == ["operations"]
        assert teams.open_cases(staff.operator, "operations").count() == 2

    def test_only_on_call_assigns_to_others_and_only_to_someone_who_can_see_it(self, lost, staff):
        lost(3)
        teams.set_up("billing", on_call=staff.operator)
        with pytest.raises(Refused, match="Your role cannot assign"):
            triage.assign(staff.operator, Case.objects.all(), staff.on_call)
        with pytest.raises(Refused, match="customer is deactivated, or has no role"):
            triage.assign(staff.on_call, Case.objects.all(), person("customer"))
        assert triage.assign(staff.on_call, Case.objects.all(), None, team="billing") == 3
        assert set(Case.objects.values_list("team", "owner")) == {("billing", staff.operator.pk)}
        assert AuditEntry.objects.filter(action="assign").count() == 3


def test_a_refused_connection_opens_no_case_until_attempts_run_out(clock, staff):
    record = declare_notice(f"http://127.0.0.1:{free_port()}", backoff=100).start("k")
    clock.settle(within=10)
    assert not Case.objects.exists()
    clock.settle()
    assert case_of(record).reason == "exhausted"
