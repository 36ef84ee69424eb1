"""What outlives a failover: workers with calls in flight, and the need to alert people."""

from django.db import connection

from reconcile.engine import claims, results
from reconcile.restores import recovery
from reconcile.worker.perform import perform
from reconcile.worker.runner import Runner
from tests.support import stage_of


def lose_a_call(operation, backups):
    operation.run("earlier")
    backups.take()
    lost = operation.start("lost")
    result = perform(claims.claim_stage(stage_of(lost).id))
    backups.restore()
    connection.close()
    return result


def test_a_result_from_before_a_failover_is_not_taken_for_new_work_with_the_same_id(notice, backups):
    operation, account = notice()
    result = lose_a_call(operation, backups)
    new = operation.start("new")
    assert stage_of(new).id == result.claimed.stage_id
    results.report(result)
    assert (stage_of(new).state, account.effects(stage_of(new).reference)) == ("ready", [])


def test_a_worker_lets_go_of_a_result_whose_operation_was_lost(notice, backups):
    runner = Runner("interactive")
    runner._committer.unrecorded.append(lose_a_call(notice()[0], backups))
    runner._commit(stopping=True)
    assert runner._committer.unrecorded == []


def test_people_are_alerted_to_the_cases_that_a_restore_opens(notice, clock, command, configure, mailoutbox):
    configure(ALERTS={"EMAIL_TO": ["desk@example.com"]})
    notice("neither")[0].start("k")
    command("restore", "declare")
    command("restore", "confirm", "--backup-time", recovery.hold().since.isoformat())
    clock.settle(within=60)
    assert len(mailoutbox) == 1
