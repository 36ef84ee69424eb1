"""Unprotected jobs do make second effects, and each is reported. The provider's ledger is the judge."""

import os
import signal
from collections import Counter

import pytest

from reconcile.models.cases import Case, Incident
from reconcile.models.watching import Run
from reconcile.queues.jobs import Failure, Job, PastFailure, module_for
from reconcile.watching import review
from reconcile.watching.backfill import backfill
from tests.support import wait_for
from tests.watching import jobs
from tests.watching.support import standing

JOBS = 200


@pytest.mark.timeout(900)
def test_every_second_effect_of_200_jobs_with_lost_replies_and_killed_workers_is_reported(
    watched, new_account
):
    watched.queue.q_cluster = {"retry": 20, "timeout": None}
    account, refs = new_account(), [f"order-{number:03}" for number in range(JOBS)]
    lose_replies, kill = refs[::10], refs[5::20]
    for fault, struck in (("drop_reply", lose_replies), ("hang", kill)):
        for ref in struck:
            account.script(fault, match=ref)
    scripts, options = {ref: watched.script("post") for ref in refs}, watched.choose(rq={"retry": 2})
    keys = {
        ref: watched.queue.enqueue(jobs.persistent, scripts[ref], account.url, ref, options=options)
        for ref in refs
    }
    worker, unkilled = watched.queue.start(), set(kill)

    def has_killed_all():
        nonlocal worker
        for ref in unkilled & {effect["ref"] for effect in account.effects()}:
            os.kill(jobs.runs_of(scripts[ref])[0], signal.SIGKILL)
            unkilled.remove(ref)
            if watched.name == "tasks":
                worker.wait(60)
                watched.queue.call(jobs.make_ready_again, keys[ref])
                worker = watched.queue.start()
        return not unkilled

    wait_for(has_killed_all, "the kills", timeout=600)
    wait_for(lambda: not watched.queue.call(jobs.waiting, watched.name), "the queue to empty", timeout=240)
    watched.wait_until_idle()
    effects = Counter(effect["ref"] for effect in account.effects())
    doubled = {ref for ref in refs if effects[ref] > 1}
    never_retried = set(lose_replies if watched.name == "tasks" else ())
    assert set(effects) == set(refs) and doubled >= {*lose_replies, *kill} - never_retried
    expected = dict.fromkeys(doubled, ("done", "possibly_twice"))
    expected |= dict.fromkeys(never_retried, ("unknown", "unknown"))
    assert {ref: found for ref in refs if (found := standing(keys[ref]))} == expected
    print(f"RESULT {watched.name}: {len(doubled)} jobs had a second effect, and all were reported.")


@pytest.mark.timeout(900)
def test_10_000_jobs_that_fail_alike_are_one_incident(fake, monkeypatch):
    failures = (
        PastFailure(Job("shop.tasks.charge", f"k{number}", [number]), Failure("KeyError: 1"), None)
        for number in range(10_000)
    )
    monkeypatch.setattr(module_for("celery"), "failures", lambda: failures)
    assert backfill("celery")["new"] == 10_000
    assert not review.sweep() and not Run.objects.exists()
    assert Case.objects.open().filter(incident=Incident.objects.get()).count() == 10_000
