"""A provider that calls one effect failed and also done, in either order."""

from types import SimpleNamespace

import pytest

from reconcile import Done, Rejected
from reconcile.core.states import Source
from reconcile.engine import evidence
from reconcile.errors import Refused
from reconcile.proposals import preview as selection
from reconcile.proposals import proposing
from tests.cases.conftest import case_of
from tests.support import stage_of


@pytest.fixture
def failed(notice, clock):
    """The provider took it, and then reported that it failed."""

    def make(kind="looks_up", **options):
        operation, account = notice(kind, account={"deliver_after": None}, lookup_after=[600], **options)
        record = operation.start("k")
        clock.settle(within=60)
        (effect,) = account.effects()

        def report(status, source=Source.WEBHOOK):
            named = {"provider_ref": effect["id"]}
            outcome = Done(**named) if status == "delivered" else Rejected("It bounced.", **named)
            evidence.take(evidence.Report(stage_of(record).id, outcome, source))

        account.set_status(effect["id"], "failed")
        report("failed")
        clock.settle(within=60)
        assert (stage_of(record).state, stage_of(record).concern) == ("failed", "reversed")
        return SimpleNamespace(
            record=record,
            account=account,
            report=report,
            becomes=lambda status: account.set_status(effect["id"], status),
            stages=[stage_of(record).id],
        )

    return make


@pytest.mark.parametrize("source", [Source.WEBHOOK, Source.STATEMENT])
@pytest.mark.parametrize(("present", "state"), [("delivered", "done"), ("failed", "failed")])
def test_a_lookup_begun_after_both_reports_settles_it(source, present, state, failed, clock):
    work = failed()
    work.becomes(present)
    work.report("delivered", source)
    assert stage_of(work.record).state == "unknown"
    clock.settle(within=60)
    assert (stage_of(work.record).state, len(work.account.effects())) == (state, 1)
    assert (case_of(work.record).closed_at is not None) == (state == "done")


def test_a_redo_of_what_was_called_done_is_safe_once_such_a_lookup_says_failed(
    failed, staff, clock, approved, run_out
):
    work = failed()
    work.account.script("fail", on="lookup", times=None)
    work.report("delivered")
    clock.settle(within=5)
    assert selection.preview(staff.operator, work.stages).risk == "may_duplicate"
    work.account.clear_script()
    clock.settle(within=3600)
    work.account.configure(deliver_after=0)
    proposal = run_out(approved(work.stages))
    assert (proposal.risk, proposal.items.get().risk_why) == ("safe", "failed")
    assert [effect["status"] for effect in work.account.effects()] == ["failed", "delivered"]


@pytest.mark.parametrize(
    ("final", "state", "risk"), [(False, "unknown", "may_duplicate"), (True, "failed", "safe")]
)
def test_without_a_lookup_only_final_failures_make_it_safe(final, state, risk, failed, staff):
    work = failed("neither", failures_are_final=final)
    work.report("delivered")
    preview = selection.preview(staff.operator, work.stages)
    assert (stage_of(work.record).state, preview.count, preview.risk) == (state, 1, risk)
    assert ({"on": "failures_are_final"} in preview.items[0].grounds) == final


@pytest.mark.parametrize("final", [False, True])
def test_the_last_lookup_stops_a_safe_redo_of_what_has_since_succeeded(final, failed, approved, run_out):
    work = failed(failures_are_final=final)
    proposal = approved(work.stages)
    work.becomes("delivered")
    assert (proposal.risk, run_out(proposal).state) == ("safe", "void")
    assert (stage_of(work.record).state, len(work.account.effects())) == ("done", 1)


def test_a_lookup_that_finds_the_effect_stops_even_a_redo_that_may_duplicate(lost, approved, run_out):
    work = lost(lookup_lag=None)
    proposal = approved(work.stages)
    work.account.plant("messages", stage_of(work.record).reference)
    assert (proposal.risk, run_out(proposal).state) == ("may_duplicate", "void")
    assert (stage_of(work.record).state, len(work.account.effects())) == ("done", 1)


@pytest.mark.parametrize("disputed", [False, True])
@pytest.mark.parametrize("final", [False, True])
def test_a_ruling_of_done_takes_effect(disputed, final, failed, approved, run_out):
    work = failed("neither", failures_are_final=final)
    if disputed:
        work.report("delivered")
    proposal = run_out(approved(work.stages, "record", {"outcome": "done"}, "The dashboard shows it."))
    assert (proposal.items.get().status, stage_of(work.record).state) == ("recorded", "done")


def test_a_ruling_that_would_change_nothing_is_refused_with_the_reason(failed, staff):
    work = failed("neither")
    work.report("delivered")
    with pytest.raises(Refused, match="would not settle the stage"):
        proposing.propose(
            staff.operator, work.stages, "record", {"outcome": "failed", "provider_ref": "other"}, "I saw it."
        )
