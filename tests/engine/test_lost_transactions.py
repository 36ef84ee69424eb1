"""Host code that ends or holds the engine's transaction."""

from contextlib import suppress

import pytest
from django.contrib.auth.models import User
from django.db import DatabaseError, close_old_connections, connection, transaction

from reconcile import Done, Operation
from reconcile.db import clock as engine_clock
from reconcile.db import postgres
from reconcile.engine import claims, listeners
from reconcile.models import Attempt
from reconcile.worker import inline, sweep
from reconcile.worker.runner import Runner
from tests.support import drain, one_stage, stage_of, wait_for


def test_an_on_change_that_closes_the_connection_causes_no_send_without_a_marker(notice, transactional_db):
    noisy, account = notice("neither", name="noisy")
    other, other_account = notice("neither", name="other")
    records = [noisy.start("k"), other.start("k")]
    noisy.stages["notify"].on_change(lambda change: close_old_connections())
    runner = Runner("interactive")
    runner.run(lambda: runner.calls > 2 or all(stage_of(started).state == "done" for started in records))
    assert (len(account.effects()), len(other_account.effects()), Attempt.objects.count()) == (1, 1, 2)


@pytest.mark.postgres
def test_a_swallowed_database_error_is_not_taken_for_a_committed_marker(transactional_db, monkeypatch):
    def swallow(*_):
        with suppress(DatabaseError):
            connection.cursor().execute("SELECT 1 / 0")

    record = one_stage("pay", lambda call: Done())[0].start("k")
    monkeypatch.setattr(listeners, "observers", [swallow])
    with pytest.raises(DatabaseError, match="aborted before its commit"):
        claims.claim_stage(stage_of(record).id)
    assert not Attempt.objects.exists()


@pytest.mark.postgres
def test_an_on_change_that_outlasts_the_reviews_transaction_is_isolated(transactional_db, monkeypatch):
    impatient = postgres.OPEN_WORKER_TRANSACTION.replace("'15s'", "'200ms'")
    monkeypatch.setattr(postgres, "OPEN_WORKER_TRANSACTION", impatient)
    operation, stage = one_stage("slow", lambda call: Done(), {"expires_after": 0.01})
    record = operation.start("k")
    stage.on_change(lambda change: engine_clock.sleep(0.4))
    wait_for(lambda: engine_clock.now() > record.expires_at)
    sweep.expire_due()
    assert stage_of(record).state == "cancelled"


def test_run_waits_for_a_stage_under_a_live_lease_without_asking_for_its_lock(transactional_db, monkeypatch):
    operation = Operation("local")
    operation.stage(lambda call: None, name="work")
    record = operation.start("k")
    claims.claim_stage(stage_of(record).id)
    monkeypatch.setattr(claims, "claim_stage", lambda stage_id: pytest.fail("It asked for the lock."))
    assert inline.run_due(record.id, wait=0.05) == 0


def test_an_on_commit_callback_that_raises_loses_no_claimed_send(transactional_db):
    noisy, stage = one_stage("noisy", lambda call: Done())
    other, _ = one_stage("other", lambda call: Done())
    stage.on_change(lambda change: transaction.on_commit(lambda: 1 / 0))
    noisy.start("k")
    records = [other.start(n) for n in range(3)]
    drain()
    assert [stage_of(record).state for record in records] == ["done"] * 3


def test_an_on_change_that_breaks_a_deferred_constraint_stalls_nobody_else(transactional_db):
    noisy, stage = one_stage("noisy", lambda call: Done())
    other, _ = one_stage("other", lambda call: Done())
    stage.on_change(lambda change: User.groups.through.objects.create(user_id=999, group_id=999))
    noisy.start("k")
    record = other.start("k")
    drain()
    assert stage_of(record).state == "done"
