import pytest

from reconcile.queues.jobs import module_for
from reconcile.watching import journal, reruns, watcher
from tests.cases.conftest import approved, run_out, staff  # noqa: F401
from tests.queues.conftest import queue, redis_url  # noqa: F401
from tests.watching import jobs
from tests.watching.support import FakeQueue, JournalInThisThread, Watched


@pytest.fixture
def watched(queue, configure, staff, approved, tmp_path):  # noqa: F811
    """Each queue in turn, watched, with `jobs.py` as its tasks."""
    configure(WATCH=[queue.name])
    reruns.declare(queue.name)
    queue.jobs = [jobs.__name__]
    return Watched(queue, approved, tmp_path)


@pytest.fixture
def fake(configure, clock, staff, monkeypatch):  # noqa: F811
    configure(WATCH=["celery"])
    reruns.declare("celery")
    made, writing = FakeQueue(), JournalInThisThread()
    monkeypatch.setattr(journal, "of_this_process", lambda: writing)
    monkeypatch.setattr(module_for("celery"), "enqueue_again", made.enqueue_again)
    token = watcher._current.set(None)
    yield made
    watcher._current.reset(token)
    watcher._in_main_thread.clear()
