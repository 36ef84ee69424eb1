"""Later work on the same subject may be a user's second try at the earlier."""

from types import SimpleNamespace

import pytest

from reconcile.errors import SubjectInDoubt
from reconcile.proposals import approvals, preview, proposing, summary
from tests.cases.conftest import MONEY, fresh
from tests.support import stage_of


@pytest.fixture
def refund(notice, clock):
    def make(fault, kind="looks_up", **options):
        operation, account = notice(kind, operation={"subject": "payment"}, stage=MONEY, **options)

        def start(key, payment="p1", tenant=None):
            return operation.start(key, {"payment": payment, "amount": 1000, "currency": "EUR"}, tenant)

        account.script(fault)
        record = start("old")
        clock.settle(within=60)
        return SimpleNamespace(
            operation=operation, account=account, start=start, record=record, stages=[stage_of(record).id]
        )

    return make


def test_later_work_is_named_in_the_preview_and_the_redo_may_duplicate(refund, staff, clock):
    work = refund("reject")
    work.start("other payment", "p2")
    work.start("other tenant", tenant="acme")
    assert preview.preview(staff.operator, work.stages).risk == "safe"
    new = work.start("new")
    clock.settle(within=60)
    shown = summary.summarise(preview.preview(staff.operator, work.stages))
    assert shown.risk == "may_duplicate"
    assert [(line.text, line.operation_id) for line in shown.rests_on] == [
        ("Later work on the same subject: notice new.", new.id)
    ]


def test_later_work_that_was_cancelled_unsent_does_not_count(refund, staff):
    work = refund("reject")
    work.start("new")
    work.operation.cancel("new")
    assert preview.preview(staff.operator, work.stages).risk == "safe"


@pytest.mark.parametrize("is_approved", [False, True])
def test_later_work_voids_a_proposal_from_before_it(is_approved, refund, staff, clock):
    work = refund("reject")
    proposal = proposing.propose(staff.operator, work.stages)
    if is_approved:
        approvals.approve(staff.approver, proposal)
    new = work.start("new")
    clock.settle(within=60)
    assert (fresh(proposal).state, fresh(proposal).ended_why) == ("void", "later_work")
    assert [effect["ref"] for effect in work.account.effects()] == [stage_of(new).reference]


def test_a_person_who_has_seen_the_later_work_may_accept_the_risk(refund, approved, run_out, clock):
    work = refund("reject")
    work.start("new")
    clock.settle(within=60)
    proposal = run_out(approved(work.stages))
    assert (proposal.risk, proposal.state, len(work.account.effects())) == ("may_duplicate", "done", 2)


def test_the_guard_holds_as_long_as_the_user_sees_processing(refund, approved, run_out, clock):
    work = refund("drop_request", "neither", account={"deliver_after": None}, lookup_after=[3600])

    def is_guarded_in(state):
        assert (stage_of(work.record).state, fresh(work.record).user_status) == (state, "processing")
        with pytest.raises(SubjectInDoubt):
            work.start("new")

    is_guarded_in("unknown")
    run_out(approved(work.stages, "record", {"outcome": "absent"}, "The dashboard has nothing."))
    is_guarded_in("missing")
    redo = approved(work.stages)
    is_guarded_in("missing")
    run_out(redo)
    is_guarded_in("accepted")
    clock.settle(within=4000)
    run_out(approved(work.stages, "record", {"outcome": "done"}, "The dashboard shows it."))
    assert (fresh(work.record).user_status, len(work.account.effects())) == ("done", 1)
    assert work.start("new").created
