import os

import pytest

from reconcile.cases import incidents
from reconcile.errors import Refused
from reconcile.models import Stage
from reconcile.models.cases import Case, Incident
from reconcile.models.messages import Alert
from reconcile.models.proposals import Approval, Item
from reconcile.notifications import alerts
from reconcile.proposals import approvals, preview, proposing, summary
from reconcile.testing.proxy import HttpProxy
from reconcile.worker import inline
from tests.cases.conftest import fresh
from tests.support import declare_notice, sweep_on_demand, wait_for

OUTAGE_STAGES = int(os.environ.get("OUTAGE_STAGES", 90))


@pytest.fixture(autouse=True)
def _small_batches(configure):
    configure(APPROVALS={"FIRST_BATCH": 2, "CHUNK": 4, "STOP_AFTER": 2})


def granted(proposal):
    return proposal.items.exclude(granted_at=None).count()


def refs(work):
    return sorted(each["ref"] for each in work.account.effects())


def test_a_bulk_action_covers_exactly_the_rows_of_its_preview(lost, staff, clock, run_out):
    work = lost(5)
    work.operation.start("fine", {"amount": 1, "currency": "EUR"})
    clock.settle()
    proposing.propose(staff.operator, work.stages[4:])
    shown = preview.preview(staff.operator, Stage.objects.exclude(id=work.stages[0].id))
    assert [each.why for each in shown.excluded] == [
        "The stage is in an open proposal already.",
        "The stage is done.",
    ]
    work.account.script("drop_request")
    work.operation.start("later", {"amount": 1, "currency": "EUR"})
    clock.settle(within=60)
    with pytest.raises(Refused, match="facts have changed"):
        proposing.propose(staff.operator, Stage.objects.all(), digest=shown.digest)
    before = refs(work)
    proposal = proposing.propose(staff.operator, shown.stage_ids, digest=shown.digest)
    run_out(approvals.approve(staff.approver, proposal))
    assert refs(work) == sorted(before + [each.reference for each in work.stages[1:4]])


def test_a_selection_over_the_limit_is_refused(lost, staff, configure):
    configure(APPROVALS={"MAX_STAGES": 2})
    with pytest.raises(Refused, match="At most 2 stages"):
        proposing.propose(staff.operator, lost(3).stages)


def test_it_runs_a_first_batch_and_then_paced_chunks(lost, approved, clock, configure, run_out):
    configure(APPROVALS={"FIRST_BATCH": 2, "CHUNK": 4, "PER_SECOND": 0.01})
    work = lost(10)
    proposal = approved(work.stages)
    sweep_on_demand()
    assert granted(proposal) == 2
    clock.settle(within=10)
    assert (granted(proposal), len(refs(work)), sweep_on_demand()) == (6, 6, True)
    clock.sleep(400)
    assert run_out(proposal).state == "done"
    assert (summary.progress(proposal)["done"], len(set(refs(work))), len(refs(work))) == (10, 10, 10)


def test_the_set_shrinks_by_hand_and_by_evidence_and_every_row_has_a_receipt(lost, staff, run_out):
    work = lost(5)
    proposal = proposing.propose(staff.operator, work.stages)
    assert proposing.shrink(staff.approver, proposal, work.stages[:1]) == 1
    assert summary.summarise(proposal).headline == "Redo 4 stages, moving €40.00."
    work.account.plant("messages", work.stages[1].reference)
    run_out(approvals.approve(staff.approver, proposal, proposal.digest))
    receipts = list(proposal.items.order_by("stage_id").values_list("status", "why"))
    assert receipts == [("dropped", "removed"), ("dropped", "found"), *[("done", "")] * 3]
    assert refs(work) == sorted(each.reference for each in work.stages[1:])


@pytest.mark.parametrize(("good", "why", "sent"), [(0, "first_batch_failed", 2), (2, "trouble", 6)])
def test_it_stops_itself_on_trouble(good, why, sent, lost, approved, run_out):
    work = lost(12)
    proposal = approved(work.stages)
    for record in work.records[:good]:
        inline.run_due(record.id)
    work.account.script("reject", times=None)
    assert (run_out(proposal).state, fresh(proposal).ended_why) == ("stopped", why)
    assert sum(each["method"] == "POST" for each in work.account.requests()) == 12 + sent
    assert summary.progress(proposal)["ended"] == 12
    assert Case.objects.open().count() == 12 - good


def test_anyone_in_a_role_stops_it_and_unsent_grants_are_recalled(lost, approved, staff, clock):
    work = lost(5)
    proposal = approved(work.stages)
    inline.run_due(work.record.id)
    assert approvals.why_not_stop(staff.reader, proposal)
    approvals.stop(staff.second, proposal, "Wrong template.")
    assert not any(each.facts.grant for each in work.stages.all())
    clock.settle()
    assert (len(refs(work)), summary.progress(proposal)["dropped"], fresh(proposal).ended_by) == (
        1,
        4,
        "approver-2",
    )


@pytest.fixture
def adopted(notice, clock):
    operation, account = notice(stages=["first", "second", "third"])
    for n in range(3):
        operation.adopt(n, references={name: f"{name}-{n}" for name in operation.stages})
    clock.settle()
    return account


def test_no_stage_waits_for_an_earlier_one_in_a_later_chunk(adopted, approved, run_out):
    assert run_out(approved(Stage.objects.order_by("-position"))).state == "done"
    made = [each["ref"] for each in adopted.effects()]
    for n in range(3):
        assert [ref for ref in made if ref.endswith(str(n))] == [f"first-{n}", f"second-{n}", f"third-{n}"]


def test_stages_behind_one_that_fails_again_are_let_go(adopted, approved, run_out):
    adopted.script("reject")
    proposal = run_out(approved(Stage.objects.filter(operation__key="0")))
    receipts = list(proposal.items.order_by("stage_id").values_list("status", "why"))
    assert receipts == [("failed", "rejected"), ("dropped", "blocked"), ("dropped", "blocked")]
    assert adopted.effects() == []


@pytest.mark.timeout(1200)
def test_one_outage_is_one_incident_and_one_approval_repairs_it_across_a_kill(
    workers, new_account, declare, staff, configure, mailoutbox
):
    """OUTAGE_STAGES=5000 runs it at full size."""
    size, patience = OUTAGE_STAGES, 60 + OUTAGE_STAGES / 10
    configure(ALERTS={"EMAIL": True}, APPROVALS={"CHUNK": min(200, size // 6)}, BULK_RATE=None)
    alerts.declare()  # As at start-up.
    told = Alert.objects.exclude(incident=None).exclude(kind="grown")  # That one depends on the pace.
    account = new_account(dedupes_for=3600)
    with HttpProxy(account.url) as proxy:
        options = {"dedupes": True, "attempts": 2, "trip_after": None, "deadline": 4}
        operation = declare(declare_notice, url=proxy.url, **options)
        operation.start_many({"key": n} for n in range(size))
        proxy.refuse()
        workers.in_thread("bulk")
        workers.in_thread(sweeps=False)
        # A case that opens while its incident is locked joins it in a later sweep.
        grouped = Case.objects.filter(reason="exhausted").exclude(incident=None)
        wait_for(lambda: grouped.count() == size, "the cases", patience)
        wait_for(told.filter(status="delivered").exists, "the alert")
        workers.stop_all()
        incident = Incident.objects.get()
        assert (told.count(), account.counts()["effects"]) == (1, 0)

        proxy.start()
        stages = incidents.cases_of(staff.operator, incident).values_list("stage_id", flat=True)
        proposal = proposing.propose(staff.operator, list(stages))
        middle = Stage.objects.get(operation__key=size // 2).reference
        account.script("hang", match=middle)
        first = workers.start()
        approvals.approve(staff.approver, proposal)
        wait_for(lambda: account.counts()["held"], "half of them to be sent", patience)
        workers.kill(first)
        assert 0 < account.counts()["effects"] < size
        assert Item.objects.filter(status="sent").exists()
        account.release()

        workers.start()
        wait_for(lambda: not fresh(proposal).is_open, "the proposal to end", patience)
        wait_for(lambda: told.filter(status="delivered").count() == 2, "the resolution")
    counts = account.counts()
    assert (fresh(proposal).state, summary.progress(proposal)["done"]) == ("done", size)
    assert (counts["effects"], counts["refs"], Approval.objects.count()) == (size, size, 1)
    assert list(told.order_by("id").values_list("kind", flat=True)) == ["opened", "resolved"]
    assert (Case.objects.open().count(), Incident.objects.count()) == (0, 1)
