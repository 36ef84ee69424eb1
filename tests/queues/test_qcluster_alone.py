"""The seven scenarios, with `manage.py qcluster` as the only process that takes steps or sweeps."""

import time
from bisect import bisect_left
from collections import Counter
from statistics import median

import psutil
import pytest

from operations.export import orders
from operations.export.requests import request_export
from operations.export.stages import export
from operations.merchants import Merchant
from operations.providers import mail
from reconcile import LimitExceeded
from reconcile.engine import results
from reconcile.models import Attempt, OperationRecord
from reconcile.models.webhooks import WebhookEvent
from tests.cases.conftest import person
from tests.operations.conftest import connect, set_options  # noqa: F401
from tests.operations.shops import Shop, order, rows_of
from tests.queues import running
from tests.support import stage_of, wait_for, wait_for_state
from tests.webhooks import conftest as webhooks

pytestmark = pytest.mark.parametrize("queue", ["django_q"], indirect=True)


@pytest.fixture(autouse=True)
def _run_on(queue):
    running.use(queue)


def all_done():
    return not OperationRecord.objects.exclude(status="done").exists()


def each_effect_once(account, count):
    return Counter(Counter(effect["ref"] for effect in account.effects()).values()) == {1: count}


def test_job_t1_a_message_delivered_at_once_and_replayed_has_one_result(queue, notice):
    _, account = notice(stages=("file", "notify"), account={"latency": 0.3}, deadline=30)
    queue.q_cluster["workers"] = 4
    (operation_id,) = queue.call(running.start, "k")
    for _ in range(7):
        queue.call(running.send, "advance", operation_id)
    queue.start()
    wait_for(all_done)
    assert queue.call(running.start, "k") == [operation_id]
    queue.call(running.send, "advance", operation_id)
    wait_for(lambda: not queue.call(waiting_messages), "every message to be taken")
    assert (len(account.requests()), Attempt.objects.count()) == (2, 2)


def waiting_messages():
    from django_q.models import OrmQ

    return OrmQ.objects.count()


def die_before_recording():
    report = results.report

    def dying(result, **options):
        if result.claimed.call.key == "before recording" and result.claimed.step == "send":
            psutil.Process().kill()
        report(result, **options)

    results.report = dying


def test_job_t2_the_schedule_finds_work_after_a_crash_at_each_point(queue, notice):
    operation, account = notice(deadline=5)
    queue.workers.declared.append((f"{__name__}.die_before_recording", {}))
    with pytest.raises(AssertionError, match="The client has ended"):
        queue.call(running.start_and_die, "before the enqueue")
    queue._client.wait()
    assert queue.call(waiting_messages) == 0
    account.script("hang", match="after the provider accepted")
    queue.call(running.start, "after the provider accepted", "before recording")
    queue.start()
    account.wait_held()
    running.kill_the_worker_of(operation.get("after the provider accepted"))

    wait_for(all_done, timeout=150)
    found_by = {
        record.key: stage_of(record).evidence.get(kind="done").source for record in operation.records()
    }
    assert found_by == {
        "before the enqueue": "reply",
        "after the provider accepted": "lookup",
        "before recording": "lookup",
    }
    assert each_effect_once(account, 3)


def post_webhook(event_id, **data):
    assert webhooks.post.__wrapped__()(event_id, **data).status_code == 200


def test_job_t3_late_and_repeated_callbacks_find_their_operation_and_overwrite_nothing(
    queue, new_account, declare
):
    account = new_account(deliver_after=None)
    operation = declare(webhooks.declare_with_webhook, url=account.url, deadline=30)
    queue.start()
    queue.call(running.start, "k")
    wait_for_state(record := operation.get("k"), "accepted")
    (effect,) = account.effects()
    for status in ("delivered", "delivered", "accepted", "delivered"):
        queue.call(post_webhook, status, id=effect["id"], ref=effect["ref"], status=status)
        wait_for_state(record, "done")
    wait_for(lambda: WebhookEvent.objects.filter(stage=stage_of(record)).count() == 2)
    assert (stage_of(record).state, len(account.requests())) == ("done", 1)


def test_job_t4_exhausted_work_keeps_its_identity_error_next_action_and_owner(queue, notice):
    operation, account = notice(deadline=30)
    owner = person("owner", "on-call")
    running.use(queue, CASES={"DEFAULT_OWNER": "owner"})
    account.script("rate_limit", retry_after="0", times=None)
    queue.start()
    (operation_id,) = queue.call(running.start, "k")
    stage = wait_for_state(operation.get("k"), "failed")
    case = stage.cases.get()
    assert (stage.operation_id, stage.last_error) == (operation_id, "The provider answered 429.")
    assert (case.reason, case.owner, bool(case.next_action)) == ("exhausted", owner, True)
    assert (len(account.requests()), account.effects()) == (3, [])


def ask_for_export(slug, key):
    merchant = Merchant.objects.get(slug=slug)
    request_export(merchant, merchant.members.get(), {}, key=key, base_url="http://testserver")


def test_job_t5_under_traffic_the_largest_export_keeps_to_its_limits_and_one_over_is_refused(
    queue,
    connect,  # noqa: F811
    set_options,  # noqa: F811
    settings,
):
    account, largest = connect(mail, deadline=60, read_timeout=60), 50_000
    set_options(EXPORT_MAX_ROWS=largest)
    queue.settings["OPERATIONS"] = settings.OPERATIONS
    Shop("globex", size=3)
    large = Shop(size=largest)
    cluster = psutil.Process(queue.start().pid)
    sizes = []

    def measure():
        sizes.append(max(process.memory_info().rss for process in cluster.children(recursive=True)))
        return all_done()

    queue.call(ask_for_export, "globex", "first")
    wait_for(all_done)
    measure()
    queue.call(ask_for_export, "acme", "E-1")
    for number in range(6):
        queue.call(ask_for_export, "globex", f"E-{number}")
    orders.save(large.merchant, [order(largest + 1)])
    with pytest.raises(LimitExceeded, match="EXPORT_MAX_ROWS"):
        large.ask("E-2")
    wait_for(measure)

    grew = (max(sizes) - sizes[0]) / 2**20
    print(f"The largest process grew by {grew:.0f} MB.")
    assert list(export.records().filter(lane="bulk").values_list("tenant", flat=True)) == ["acme"]
    assert len(rows_of(large.download())) == largest and grew < 50 and each_effect_once(account, 8)


def test_ext_t1_slow_then_failing_then_429_sends_nothing_twice(queue, notice):
    operation, account = notice(read_timeout=1, deadline=5, lookup_after=[2, 2])
    account.script("hang", match="slow")
    account.script("fail", match="failing")
    account.script("rate_limit", match="throttled", retry_after="2")
    queue.start()
    queue.call(running.start, "slow", "failing", "throttled")
    slow, failing, throttled = map(operation.get, ("slow", "failing", "throttled"))
    wait_for(lambda: stage_of(slow).evidence.filter(kind="unknown").exists())
    assert stage_of(slow).evidence.get(kind="unknown").reason == "The request timed out."
    wait_for_state(slow, "done"), wait_for_state(throttled, "done"), wait_for_state(failing, "missing")

    first, second = stage_of(throttled).attempts.order_by("number")
    assert (second.started_at - first.started_at).total_seconds() >= 2
    assert (stage_of(failing).attempts.count(), operation.get("failing").user_status) == (1, "processing")
    assert each_effect_once(account, 2)


def test_ext_t2_a_bulk_job_leaves_a_worker_and_a_share_of_the_rate_to_users(queue, notice):
    operation, account = notice(rate="10/s", deadline=30)
    queue.call(running.start_many, 150)
    queue.start()
    wait_for(lambda: len(account.effects()) >= 5)
    waits = []
    for number in range(8):
        began = time.monotonic()
        queue.call(running.start, f"user-{number}")
        wait_for_state(operation.get(f"user-{number}"), "done")
        waits.append(time.monotonic() - began)
        time.sleep(0.5)
    assert len(account.effects()) < 158, "The users waited for the whole bulk job."
    wait_for(all_done)

    times = sorted(request["at"] for request in account.requests())
    peak = max(bisect_left(times, at + 1) - index for index, at in enumerate(times))
    print(f"Users waited {[round(wait, 2) for wait in waits]} s. The provider saw at most {peak} a second.")
    # The median, because a busy machine can hold up any one process for seconds.
    assert peak <= 10 and median(waits) < 2 and each_effect_once(account, 158)
