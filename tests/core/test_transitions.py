"""The table that checks the rules, and facts that a later release stored."""

import pytest

from reconcile import Done
from reconcile.core.decisions import decide
from reconcile.core.facts import FORMAT
from reconcile.core.rules import Decision
from reconcile.core.states import Source, State, Step
from reconcile.core.transitions import Cause, allows
from reconcile.engine import batch, evidence, redo
from reconcile.engine.batch import not_allowed
from reconcile.engine.timeouts import apply_timeouts
from reconcile.models import Stage
from tests.support import stage_of


@pytest.mark.parametrize(
    ("before", "after", "causes"),
    [
        ("ready", "sending", {Cause.MARKER}),
        ("failed", "sending", {Cause.MARKER}),
        ("waiting", "sending", set()),
        ("cancelled", "sending", set()),
        ("unknown", "done", {Cause.EVIDENCE, Cause.RULING}),
        ("ready", "done", {Cause.EVIDENCE}),
        ("done", "failed", {Cause.EVIDENCE, Cause.RULING}),
        ("done", "ready", {Cause.EVIDENCE}),
        ("accepted", "cancelled", {Cause.EVIDENCE, Cause.RULING, Cause.CHILDREN}),
        ("failed", "ready", set()),
    ],
)
def test_only_these_causes_make_the_change(before, after, causes):
    assert {cause for cause in Cause if allows([cause], before, after)} == {*causes, Cause.WITHDRAWAL}


def test_only_evidence_a_ruling_their_withdrawal_or_children_make_or_unmake_done():
    others = set(Cause) - {Cause.EVIDENCE, Cause.RULING, Cause.WITHDRAWAL, Cause.CHILDREN}
    assert not any(allows(others, state, "done") or allows(others, "done", state) for state in State)


def test_a_change_that_the_table_refuses_goes_to_a_person_and_sends_nothing(notice, clock, monkeypatch):
    operation, account = notice()
    record = operation.start("k")
    clock.settle()
    monkeypatch.setattr(batch, "not_allowed", not_allowed)
    monkeypatch.setattr(batch, "decide", lambda stage: Decision(State.READY, step=Step.SEND))
    with batch.locked_batch() as work:
        apply_timeouts(work, *work.lock_stages([stage_of(record).id]))
    stage = stage_of(record)
    assert (stage.state, stage.step, stage.cases.get().reason) == ("unknown", "", "contradiction")
    monkeypatch.setattr(batch, "decide", decide)
    clock.settle()
    assert len(account.effects()) == 1


def test_facts_that_this_release_does_not_know_are_carried_through(notice, clock):
    operation, account = notice()
    account.script("drop_reply")
    record = operation.start("k")
    Stage.objects.update(known={"later": [1]}, known_extra={"later still": {"a": 0}})
    clock.settle()
    stage = stage_of(record)
    assert (stage.state, stage.known["later"], stage.known_extra["later still"]) == ("done", [1], {"a": 0})


def test_a_row_of_a_later_format_takes_no_evidence_lookup_or_redo(notice, clock):
    operation, account = notice()
    account.script("drop_request")
    record = operation.start("k")
    clock.settle(within=60)
    Stage.objects.update(format=FORMAT + 1)
    before, stage = list(Stage.objects.values()), stage_of(record)
    assert evidence.take(evidence.Report(stage.id, Done(), Source.WEBHOOK)) == evidence.Taken.UNREADABLE
    assert redo.look_up_now([stage.id]) == 0
    assert redo.assess_redo(stage, clock.time()).obstacle == "unreadable"
    clock.settle()
    assert list(Stage.objects.values()) == before
