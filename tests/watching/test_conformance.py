"""One suite over all four queues, with their real workers and brokers."""

import json
import os
import signal
from pathlib import Path

import pytest
from django.contrib.auth.models import Group
from django.db import connection, transaction

from reconcile.access.masking import Mask
from reconcile.models import Attempt, OperationRecord, Stage
from reconcile.models.cases import Case
from reconcile.models.watching import JobMessage, Run
from reconcile.watching import review
from tests.cases.conftest import fresh
from tests.queues.harness import free_port
from tests.support import wait_for
from tests.watching import jobs
from tests.watching.support import outcomes, report_of, standing

ONCE = {"django_q": {"ack_failure": True}}
ELSEWHERE = {"celery": {"queue": "other"}, "rq": {"queue": "other"}, "tasks": {"queue_name": "other"}}


def only(*names):
    return pytest.mark.parametrize("queue", names, indirect=True)


def redeliver_soon(watched, **more):
    watched.queue.q_cluster = {"retry": 2, "timeout": None, **more}


def test_an_exception_gets_a_case_and_an_approved_rerun_runs_once(watched, staff):
    script, fine = watched.script("raise", "pass"), watched.script("pass")
    watched.queue.start()
    watched.queue.enqueue(jobs.plain, fine)
    key = watched.queue.enqueue(jobs.plain, script, options=watched.choose(**ONCE))
    (attempt,) = watched.wait(key, "failed", "job_failed")["attempts"]
    assert attempt["error"] == "It raised ValueError: The stock is gone"
    assert "in _follow" in attempt["traceback"]
    (listed,) = json.loads(watched.queue.manage("reconcile", "list", "--json", check=True).stdout)
    assert (listed["operation"], listed["key"], list(listed["stages"])) == (
        "tests.watching.jobs.plain",
        key,
        ["run"],
    )
    assert listed["stages"]["run"]["case"]["owner"] == staff.on_call.username
    assert OperationRecord.objects.get().input == {"script": script}

    proposal = watched.approve(key)
    assert proposal.risk == "may_duplicate"
    watched.sweep()
    watched.wait(key, "done", None)
    watched.sweep()
    watched.wait_until_idle()
    assert (len(jobs.runs_of(script)), len(jobs.runs_of(fine))) == (2, 1)
    assert outcomes(key) == ["failed", "done"]
    assert (fresh(proposal).state, proposal.items.get().status) == ("done", "done")
    assert OperationRecord.objects.count() == 1


def test_a_rerun_that_fails_comes_back_to_the_same_case_and_is_not_repeated(watched):
    redeliver_soon(watched)
    script = watched.script("raise")
    worker = watched.queue.start()
    key = watched.queue.enqueue(jobs.plain, script, options=watched.choose(**ELSEWHERE))
    watched.wait(key, "failed", "job_failed")
    watched.queue.workers.kill(worker)
    review.sweep()
    before = len(jobs.runs_of(script))
    proposal = watched.approve(key)
    watched.sweep()
    assert standing(key)[0] == "accepted"
    assert watched.queue.call(jobs.waiting, watched.name) == 1
    assert watched.queue.call(jobs.waiting_on_other, watched.name) == (watched.name in ELSEWHERE)
    watched.queue.start()
    watched.wait(key, "failed", "job_failed")
    watched.wait_until_idle()
    assert len(jobs.runs_of(script)) == before + 1
    assert (Case.objects.count(), proposal.items.get().status) == (1, "failed")


@only("django_q", "celery", "rq")
def test_exhausted_retries_are_one_case_with_every_attempt(watched):
    redeliver_soon(watched, max_attempts=3)
    script = watched.script("raise")
    watched.queue.start()
    key = watched.queue.enqueue(jobs.retrying, script, options=watched.choose(rq={"retry": 2}))
    watched.wait(key, "failed", "job_failed")
    assert outcomes(key) == ["failed"] * 3
    watched.approve(key)
    watched.sweep()
    wait_for(lambda: review.sweep() or outcomes(key) == ["failed"] * 4)
    watched.wait_until_idle()
    assert len(jobs.runs_of(script)) == 4


@only("django_q")
def test_endless_redelivery_gets_a_case_which_a_later_success_closes(watched):
    redeliver_soon(watched)
    script = watched.script("raise")
    watched.queue.start()
    key = watched.queue.enqueue(jobs.plain, script)
    watched.wait(key, "failed", "job_failed")
    Path(script).write_text("pass")
    watched.wait(key, "done", None)
    assert Case.objects.get().resolution == "done"


@only("celery", "rq", "django_q")
def test_a_retry_that_succeeds_leaves_nothing(watched):
    redeliver_soon(watched)
    script = watched.script("raise", "pass")
    watched.queue.start()
    watched.queue.enqueue(jobs.retrying, script, options=watched.choose(rq={"retry": 2}))
    watched.wait_for_runs(script, 2)
    watched.wait_until_idle()
    assert not OperationRecord.objects.exists()


def test_a_timeout_is_unknown(watched, new_account):
    account = new_account()
    account.script("hang")
    script = watched.script("impatient" if watched.name == "tasks" else "post")  # It has no time limits.
    limit = watched.choose(django_q={"timeout": 5}, celery={"soft_time_limit": 5}, rq={"job_timeout": 5})
    watched.queue.start()
    key = watched.queue.enqueue(jobs.plain, script, account.url, options=limit)
    (attempt,) = watched.wait(key, "unknown", "unknown")["attempts"]
    ending = "It raised ReadTimeout: timed out" if watched.name == "tasks" else "It ran past its time limit."
    assert attempt["error"] == f"It sent a POST to 127.0.0.1 and got no reply. {ending}"


@only("celery")
def test_a_hard_time_limit_is_unknown(watched):
    watched.queue.start()
    key = watched.queue.enqueue(jobs.plain, watched.script("wait"), options={"time_limit": 3})
    watched.wait(key, "unknown", "unknown")


def test_a_kill_in_mid_call_is_unknown_and_a_slow_job_is_not(watched, new_account, configure, monkeypatch):
    configure(WATCH_LOST_AFTER=6)
    monkeypatch.setattr(review, "_is_alive", lambda run, now: None)  # As from another machine.
    account = new_account()
    account.script("hang")
    slow, killed = watched.script("wait"), watched.script("post")
    first = watched.queue.start()
    key = watched.queue.enqueue(jobs.plain, killed, account.url)
    account.wait_held()
    os.kill(first.pid, signal.SIGSTOP)
    os.kill(jobs.runs_of(killed)[0], signal.SIGKILL)
    watched.queue.workers.kill(first)
    watched.queue.start()
    slow_key = watched.queue.enqueue(jobs.plain, slow)
    (attempt,) = watched.wait(key, "unknown", "unknown")["attempts"]
    assert attempt["error"].startswith("It sent a POST to 127.0.0.1 and got no reply. Its worker was killed")
    assert "in-the-query" not in json.dumps(attempt)

    def has_outlived_its_first_lease():
        review.sweep()
        return any(run.seen_at > run.started_at + 7 for run in Run.objects.filter(key=slow_key))

    wait_for(has_outlived_its_first_lease)
    assert report_of(slow_key) is None
    Path(f"{slow}.go").touch()
    watched.approve(key)
    watched.sweep()
    watched.wait(key, "done", None)
    watched.wait_until_idle()
    assert (len(account.effects()), len(jobs.runs_of(killed)), report_of(slow_key)) == (2, 2, None)


def test_a_redelivery_after_a_kill_is_possibly_done_twice(watched, new_account):
    redeliver_soon(watched, retry=5)
    account, script = new_account(), watched.script("die", "post")
    worker = watched.queue.start()
    key = watched.queue.enqueue(
        jobs.redelivered, script, account.url, options=watched.choose(rq={"retry": 1})
    )
    if watched.name == "tasks":
        worker.wait(60)
        watched.queue.call(jobs.make_ready_again, key)
        watched.queue.start()
    first, second = watched.wait(key, "done", "possibly_twice")["attempts"]
    assert len(account.effects()) == 2
    assert [request["status"] for request in second["requests"]] == [201]
    assert (first["outcome"], second["request_id"]) == ("unknown", second["requests"][0]["request_id"])


@only("django_q", "celery", "rq")
def test_a_retry_after_a_lost_reply_is_possibly_done_twice(watched, new_account):
    redeliver_soon(watched)
    account = new_account()
    account.script("drop_reply")
    watched.queue.start()
    options = watched.choose(rq={"retry": 2})
    key = watched.queue.enqueue(jobs.retrying, watched.script("post"), account.url, options=options)
    watched.wait(key, "done", "possibly_twice")
    assert (len(account.effects()), outcomes(key)) == (2, ["unknown", "done"])


@only("django_q")
@pytest.mark.parametrize("workers_at_once", [1, 2])
def test_a_job_that_outlasts_retry_succeeds_twice_and_is_reported(watched, workers_at_once):
    redeliver_soon(watched, workers=workers_at_once, queue_limit=10)
    script = watched.script("wait")
    watched.queue.start()
    key = watched.queue.enqueue(jobs.plain, script)
    watched.wait_for_runs(script, workers_at_once)
    locks = set()
    wait_for(lambda: locks.add(watched.queue.call(jobs.lock_of_message)) or len(locks) > 3)
    Path(f"{script}.go").touch()
    watched.wait(key, "done", "possibly_twice")


def test_odd_arguments_are_shown_masked_and_capped_and_a_rerun_gets_them_whole(watched, configure):
    configure(WATCH_TASKS={"*.odd": {"team": "billing", "masked": ["card"], "tenant": "shop"}})
    watched.queue.q_cluster = {"ack_failures": True}
    script = watched.script("raise", "pass")
    watched.queue.start()
    key = watched.queue.call(jobs.queue_odd, script, watched.name)
    stage = watched.wait(key, "failed", "job_failed")
    record = OperationRecord.objects.get()
    shown = json.dumps([Mask(record).input, stage])
    assert (record.tenant, stage["case"]["team"]) == ("acme", "billing")
    assert "42424242" not in shown and "hunter2" not in shown + json.dumps(record.input)
    assert "Cannot charge [hidden] with [hidden]" in shown
    assert len(json.dumps(record.input)) < 4000
    watched.approve(key)
    watched.sweep()
    watched.wait(key, "done", None)
    first, again = Path(f"{script}.arguments").read_text().splitlines()
    assert first == again


def test_with_our_database_down_jobs_run_as_they_would_have(watched, tmp_path):
    nowhere = f"postgres://postgres@127.0.0.1:{free_port()}/none"
    env, flags = {"DATABASE_URL": nowhere}, []
    if connection.vendor == "sqlite":  # From Django 6.1, the check of any JSONField opens that database.
        env = {"DATABASE_URL": f"sqlite:///{tmp_path}/no/such/folder/db", "CELERY_SKIP_CHECKS": "1"}
        flags = [] if watched.queue.name == "celery" else ["--skip-checks"]
    watched.queue.q_cluster = {"ack_failures": True}
    watched.queue.start(*flags, env=env)
    scripts = [watched.script(word) for word in ("pass", "raise", "pass")]
    for script in scripts:
        watched.queue.enqueue(jobs.plain, script)
    for script in scripts:
        watched.wait_for_runs(script, 1)
    watched.wait_until_idle()
    wait_for(lambda: "watching_failed" in watched.queue.workers.logs())
    assert [len(jobs.runs_of(script)) for script in scripts] == [1, 1, 1]


def test_a_failure_while_our_database_hangs_gets_its_case_afterwards(watched):
    watched.queue.q_cluster = {"ack_failures": True}
    first, failing, last = watched.script("pass"), watched.script("raise"), watched.script("pass")
    watched.queue.start()
    watched.queue.enqueue(jobs.plain, first)
    watched.wait_for_runs(first, 1)
    with transaction.atomic(), connection.cursor() as cursor:  # On SQLite that alone takes the lock.
        if connection.vendor == "postgresql":
            cursor.execute("LOCK reconcile_run")
        key = watched.queue.enqueue(jobs.plain, failing)
        watched.queue.enqueue(jobs.plain, last)
        watched.wait_for_runs(failing, 1)
        watched.wait_for_runs(last, 1)
    watched.wait(key, "failed", "job_failed")
    watched.wait_until_idle()
    assert OperationRecord.objects.count() == 1


def test_what_is_noted_outlives_the_jobs_own_rollback(watched, new_account):
    account = new_account()
    watched.queue.start()
    options = watched.choose(**ONCE)
    key = watched.queue.enqueue(jobs.rolls_back, watched.script("post"), account.url, options=options)
    (attempt,) = watched.wait(key, "unknown", "unknown")["attempts"]
    assert attempt["error"].startswith("It sent a POST to 127.0.0.1, which answered 201.")
    assert not Group.objects.filter(name="never").exists()


def test_a_crash_just_after_queueing_a_rerun_does_not_queue_it_again(watched):
    script = watched.script("raise", "pass")
    worker = watched.queue.start()
    key = watched.queue.enqueue(jobs.plain, script, options=watched.choose(**ONCE))
    watched.wait(key, "failed", "job_failed")
    wait_for(lambda: not watched.queue.call(jobs.waiting, watched.name))
    watched.queue.workers.kill(worker)
    watched.approve(key)
    with pytest.raises(AssertionError, match="The client has ended"):
        watched.queue.call(jobs.sweep_and_die_after_queueing, watched.name)
    Stage.objects.update(leased_until=Attempt.objects.latest("id").started_at)
    watched.sweep()
    assert standing(key) == ("unknown", "unknown")
    watched.queue.start()
    watched.wait_for_runs(script, 2)
    watched.wait_until_idle()
    watched.sweep()
    # django.tasks gave the rerun a new id, which the crash kept from being recorded.
    assert standing(key) == (("unknown", "unknown") if watched.name == "tasks" else ("done", None))
    assert (len(jobs.runs_of(script)), watched.queue.call(jobs.waiting, watched.name)) == (2, 0)


def test_backfill_takes_in_old_failures_once_and_they_can_be_rerun(watched, configure):
    redis = watched.queue.environment()["TEST_REDIS"]
    watched.queue.settings = {"CELERY_RESULT_BACKEND": redis, "CELERY_RESULT_EXTENDED": True}
    script, fine = watched.script("raise", "pass"), watched.script("pass")
    configure(WATCH=[])
    worker = watched.queue.start()
    watched.queue.enqueue(jobs.plain, fine)
    key = watched.queue.enqueue(jobs.plain, script)
    assert "Add" in watched.queue.manage("reconcile", "backfill", watched.name).stderr
    configure(WATCH=[watched.name])

    def backfill(*more):
        return watched.queue.manage("reconcile", "backfill", watched.name, *more, check=True).stdout

    wait_for(lambda: backfill("--dry-run") == "Would take in 1 failed job.\n")
    watched.wait_for_runs(fine, 1)
    watched.queue.workers.kill(worker)
    assert backfill("--since", "2999-01-01") == "Took in 0 failed jobs.\nBefore --since: 1.\n"
    assert not OperationRecord.objects.exists()
    assert backfill() == "Took in 1 failed job.\n"
    assert backfill() == "Took in 0 failed jobs.\nKnown already: 1.\n"
    assert standing(key) == ("failed", "job_failed")
    assert "The stock is gone" in report_of(key)["attempts"][0]["traceback"]
    assert (OperationRecord.objects.get().input, JobMessage.objects.count()) == ({"script": script}, 1)
    watched.queue.start()
    watched.approve(key)
    watched.sweep()
    watched.wait(key, "done", None)
    assert len(jobs.runs_of(script)) == 2


@only("rq")
def test_a_job_that_redis_has_let_expire_can_still_be_rerun(watched):
    script = watched.script("raise", "pass")
    watched.queue.start()
    key = watched.queue.enqueue(jobs.plain, script, options={"failure_ttl": 1})
    watched.wait(key, "failed", "job_failed")
    wait_for(lambda: not watched.queue.call(jobs.rq_has, key))
    watched.approve(key)
    watched.sweep()
    watched.wait(key, "done", None)


@only("rq")
def test_other_work_under_the_same_id_does_not_close_the_case(watched):
    failing, other = watched.script("raise", "pass"), watched.script("pass")
    watched.queue.start()
    watched.queue.enqueue(jobs.plain, failing, options={"job_id": "nightly"})
    watched.wait("nightly", "failed", "job_failed")
    wait_for(lambda: watched.queue.call(jobs.rq_has, "nightly") == "failed")
    watched.queue.enqueue(jobs.plain, other, options={"job_id": "nightly"})
    watched.wait_for_runs(other, 1)
    watched.wait_until_idle()
    assert standing("nightly") == ("failed", "job_failed")
    watched.approve("nightly")
    watched.sweep()
    watched.wait("nightly", "done", None)
    assert (len(jobs.runs_of(failing)), len(jobs.runs_of(other))) == (2, 1)


@only("celery")
def test_a_job_that_no_worker_knows_gets_a_case_and_runs_after_the_next_deploy(watched):
    script, watched.queue.jobs = watched.script("pass"), []
    worker = watched.queue.start()
    key = watched.queue.call(jobs.queue_unregistered, script)
    assert "NotRegistered" in watched.wait(key, "failed", "job_failed")["attempts"][0]["error"]
    wait_for(lambda: not watched.queue.call(jobs.waiting, watched.name))
    watched.queue.workers.kill(worker)
    watched.approve(key)
    watched.sweep()
    assert watched.queue.call(jobs.waiting_on_other, watched.name) == 1
    watched.queue.jobs = [jobs.__name__]
    watched.queue.start()
    watched.wait(key, "done", None)


def test_a_protected_task_that_is_in_doubt_or_killed_has_only_its_own_operation(watched, new_account):
    redeliver_soon(watched, retry=5, max_attempts=2)
    account, options = new_account(), watched.choose(rq={"retry": 1})
    account.script("drop_reply", match="lost")
    scripts = {"lost": watched.script("post"), "killed": watched.script("die")}
    watched.queue.start()
    for ref, script in scripts.items():
        watched.queue.enqueue("tests.watching.jobs.protected", script, account.url, ref, options=options)
    for script in scripts.values():
        watched.wait_for_runs(script, 1)
    watched.wait_until_idle()
    assert sorted(OperationRecord.objects.values_list("key", flat=True)) == ["killed", "lost"]
    assert ([case.operation.key for case in Case.objects.all()], len(account.effects())) == (["lost"], 2)


@only("django_q")
def test_with_run_on_the_cluster_alone_opens_the_case_and_runs_the_rerun(watched, configure):
    configure(RUN_ON="django_q")
    script = watched.script("raise", "pass")
    watched.queue.start()
    key = watched.queue.enqueue(jobs.plain, script, options=ONCE["django_q"])
    wait_for(lambda: standing(key) == ("failed", "job_failed"), timeout=150)
    configure(RUN_ON="")  # This process has no broker, so the schedule finds the approval.
    watched.approve(key)
    wait_for(lambda: standing(key) == ("done", None), timeout=150)
    assert (len(jobs.runs_of(script)), OperationRecord.objects.count()) == (2, 1)


@only("celery", "django_q")
def test_the_rest_of_a_chain_runs_once_however_its_queue_treats_a_failure(watched):
    watched.queue.q_cluster = {"ack_failures": True}
    first, second = watched.script("raise", "pass"), watched.script("pass")
    watched.queue.start(*watched.choose(celery=("--pool", "threads")))
    key = watched.queue.call(jobs.queue_chain, watched.name, first, second)
    watched.wait(key, "failed", "job_failed")
    watched.wait_until_idle()
    watched.approve(key)
    watched.sweep()
    watched.wait(key, "done", None)
    watched.wait_for_runs(second, 1)
    watched.wait_until_idle()
    assert (len(jobs.runs_of(first)), len(jobs.runs_of(second))) == (2, 1)
