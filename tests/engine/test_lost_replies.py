import pytest

from tests.support import KINDS, stage_of, wait_for


@pytest.mark.parametrize("kind", KINDS)
def test_job_4_a_lost_reply_never_makes_a_second_effect(kind, notice, clock):
    operation, account = notice(kind)
    account.script("drop_reply")
    record = operation.start("k", {"to": "a@example.com"})
    clock.settle()
    stage = stage_of(record)
    record.refresh_from_db()
    assert len(account.effects()) == 1
    assert (stage.state, stage.concern) == (("unknown", "unknown") if kind == "neither" else ("done", ""))
    assert record.user_status == ("processing" if kind == "neither" else "done")
    assert "failed" not in stage.evidence.values_list("state_after", flat=True)


@pytest.mark.parametrize(
    ("kind", "state", "effects"),
    [("both", "done", 1), ("dedupes", "done", 1), ("looks_up", "missing", 0), ("neither", "unknown", 0)],
)
def test_job_4_a_lost_request_is_sent_again_only_under_a_key(kind, state, effects, notice, clock):
    operation, account = notice(kind)
    account.script("drop_request")
    record = operation.start("k")
    clock.settle()
    assert (stage_of(record).state, len(account.effects())) == (state, effects)
    assert {request["ref"] for request in account.requests()} == {stage_of(record).reference}


def test_real_workers_settle_a_backlog_with_lost_replies(notice, workers):
    operation, account = notice("looks_up", stages=["a", "b", "c"])
    account.script("drop_reply", every=7)
    operation.start_many([{"key": n} for n in range(20)], lane="interactive")
    operation.start_many([{"key": n} for n in range(20, 40)])
    workers.start()
    wait_for(lambda: operation.records().filter(status="done").count() == 40, timeout=30)
    assert len({effect["ref"] for effect in account.effects()}) == len(account.effects()) == 120
