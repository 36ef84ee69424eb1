"""A watched job leaves its failure to a protected function only when that function is all of its work."""

from functools import wraps

import httpx
import pytest
from celery import Celery

from reconcile import Done, Provider, at_most_once
from reconcile.models.cases import Case
from reconcile.queues import watch_celery
from reconcile.watching.arguments import Arguments
from tests.watching import jobs
from tests.watching.support import standing

KEY = "job-1"


@pytest.fixture
def charge(new_account):
    """Its reply is lost, and its lookup then finds the charge."""
    account = new_account()
    account.script("drop_reply")

    @at_most_once(key="{order}", provider=Provider("pay", dedupes_for=None), lookup=lambda call: Done())
    def charge(order):
        httpx.post(f"{account.url}/charges", json={"ref": "r"})

    yield charge
    assert len(account.effects()) == 1


def test_a_job_that_a_doubt_cut_short_has_a_case_and_its_rerun_does_the_rest(fake, clock, approved, charge):
    shipped = []

    def checkout(order):
        charge(order)
        shipped.append(order)

    fake.run(checkout, 5)
    clock.settle(within=60)
    assert (standing("5"), standing(KEY), shipped) == (("done", None), ("failed", "job_failed"), [])
    approved([Case.objects.get(operation__key=KEY).stage])
    clock.settle(within=60)
    fake.run(checkout, 5)
    clock.settle(within=60)
    assert (standing(KEY), shipped) == (("done", None), [5])


def test_an_error_around_a_protected_task_has_a_case(transactional_db, fake, clock, charge):
    @wraps(charge)
    def with_a_receipt(order):
        try:
            charge(order)
        finally:
            raise ValueError("No receipt")

    fake.run(with_a_receipt, 5)
    clock.settle(within=60)
    assert standing(KEY) == ("failed", "job_failed")


@pytest.mark.long
@pytest.mark.parametrize("queue", ["celery", "rq"], indirect=True)
def test_a_protected_task_that_holds_up_other_jobs_has_a_case(watched, new_account):
    account, first, second = new_account(), watched.script("post"), watched.script("pass")
    account.script("drop_reply")
    key = watched.queue.call(jobs.queue_after_protected, watched.name, [first, account.url, "lost"], second)
    watched.queue.start()
    watched.wait(key, "failed", "job_failed")
    assert (standing("lost"), jobs.runs_of(second)) == (("unknown", "unknown"), [])


def test_the_arguments_of_a_bound_task_that_retries_itself_keep_their_names(db):
    @Celery(set_as_current=False).task(bind=True, autoretry_for=[OSError], shared=False)
    @at_most_once(key="{order}", provider=Provider("pay", dedupes_for=None))
    def pay(self, order, password): ...

    pay.push_request(id=KEY, args=[5, "hunter2"])
    assert Arguments(watch_celery._running(pay), []).shown == {"order": 5, "password": "[hidden]"}
