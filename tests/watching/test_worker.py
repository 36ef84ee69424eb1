"""One real worker, so that CI covers the thread and the relay. `test_conformance.py` has every queue."""

import pytest

from reconcile.models import OperationRecord
from tests.watching import jobs


@pytest.mark.parametrize("queue", ["rq"], indirect=True)
def test_a_job_that_was_killed_and_delivered_again_is_reported_and_a_success_is_not(watched, new_account):
    account = new_account()
    watched.queue.start()
    watched.queue.enqueue(jobs.plain, watched.script("pass"))
    key = watched.queue.enqueue(jobs.plain, watched.script("die", "post"), account.url, options={"retry": 1})
    first, _second = watched.wait(key, "done", "possibly_twice")["attempts"]
    assert [(request["method"], request["host"]) for request in first["requests"]] == [("POST", "127.0.0.1")]
    watched.wait_until_idle()
    assert (len(account.effects()), OperationRecord.objects.count()) == (2, 1)
