"""What becomes of a watched job's runs, whichever queue made them."""

import json

import httpx
import pytest
from django.core import checks
from django.core.management import call_command
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.utils.functional import SimpleLazyObject

from reconcile import InDoubt, Provider, at_most_once
from reconcile.cases import triage
from reconcile.console.lists import search
from reconcile.console.web.links import url
from reconcile.engine import redo, watched
from reconcile.errors import Refused
from reconcile.models import Evidence, OperationRecord, Stage
from reconcile.models.cases import Case, Incident
from reconcile.models.watching import JobMessage, Run
from reconcile.proposals import approvals, proposing
from reconcile.queues.jobs import Failure, Job, Success
from reconcile.retention import people
from reconcile.watching import reruns, review, verdicts, watcher
from reconcile.watching.arguments import Arguments
from tests.api.conftest import Caller
from tests.cases.conftest import fresh
from tests.manual import examples
from tests.watching.support import TimeLimit, outcomes, report_of, standing

KEY = "job-1"


def fine(*args, **kwargs):
    return "result"


def broken(customer="buyer@example.com", **more):
    raise ValueError(f"No stock for {customer}")


def too_slow():
    raise TimeLimit


def swept(key=KEY):
    while review.sweep():
        pass
    return standing(key)


def begin_elsewhere(fake, key=KEY):
    """A run whose process this machine cannot see. It has yet to end."""
    fake.watcher.begin(lambda: Job("shop.tasks.charge", key, pack=lambda: b'["shop.tasks.charge", "job-1"]'))
    Run.objects.filter(key=key, ending="").update(worker="elsewhere:1")


def test_a_success_costs_two_writes_and_leaves_nothing(fake):
    with CaptureQueriesContext(connection) as made:
        assert fake.run(fine) == "result"
    assert [query["sql"].split()[0] for query in made] == ["INSERT", "DELETE"]
    assert not Run.objects.exists() and swept() is None


def test_a_failure_waits_for_its_retry_and_gets_a_case_if_that_never_comes(fake, clock):
    fake.run(broken, retry_in=600)
    clock.sleep(600 + verdicts.RETRY_GRACE - 30)
    assert swept() is None
    clock.sleep(60)
    assert swept() == ("failed", "job_failed")


@pytest.mark.parametrize("silence", [0, 45])
def test_a_retry_that_ends_before_the_run_that_queued_it_leaves_no_retry_expected(fake, clock, silence):
    begin_elsewhere(fake)
    fake.run(broken)
    assert swept() is None
    clock.sleep(silence)
    swept()
    fake.watcher.end(KEY, lambda: Failure("KeyError: 1", retry_in=0))
    assert (swept(), outcomes(KEY)) == (("failed", "job_failed"), ["failed", "failed"])
    assert redo.redo_obstacle(Stage.objects.get(), clock.time()) == ""


def test_a_silent_run_is_unknown_and_its_late_success_closes_the_case(fake, clock):
    begin_elsewhere(fake)
    clock.sleep(30)
    assert swept() is None
    clock.sleep(15)
    assert swept() == ("unknown", "unknown")
    fake.watcher.end(KEY, Success)
    assert (swept(), outcomes(KEY)) == (("done", None), ["done"])


def test_a_silent_run_whose_process_is_seen_to_be_alive_is_not_unknown(fake, clock):
    fake.watcher.begin(lambda: Job("shop.tasks.charge", KEY))
    clock.sleep(3600)
    assert swept() is None and Run.objects.exists()


@pytest.mark.parametrize(("safe", "ends"), [(False, "possibly_twice"), (True, None)])
def test_a_success_after_a_timeout_is_reported_unless_the_task_is_safe_to_repeat(fake, configure, safe, ends):
    configure(WATCH_TASKS={"shop.*": {"safe_to_repeat": safe}})
    fake.run(too_slow, retry_in=5)
    assert swept() == ("unknown", "unknown")
    fake.run(fine)
    assert swept() == ("done", ends)


def test_a_second_delivery_after_a_success_is_reported(fake, clock):
    for key in (KEY, "once"):
        fake.run(fine, key=key, retry_in=30)
    assert swept() is None
    fake.run(fine)
    fake.run(fine, key="remembered-by-the-queue", job={"succeeded_before": True})
    clock.sleep(31)
    assert swept() == standing("remembered-by-the-queue") == ("done", "possibly_twice")
    assert (standing("once"), Run.objects.count()) == (None, 0)


def test_a_run_after_a_ruling_is_judged_afresh(fake, approved):
    for key, ruling, then, ends in [
        ("a", "absent", fine, ("done", None)),
        ("b", "done", fine, ("done", "possibly_twice")),
        ("c", "failed", too_slow, ("unknown", "possibly_twice")),
    ]:
        fake.run(too_slow, key=key)
        swept()
        approved(Stage.objects.filter(operation__key=key), "record", {"outcome": ruling}, "We looked.")
        fake.run(then, key=key)
        assert swept(key) == ends


def test_a_rerun_may_duplicate_unless_the_task_is_declared_safe(fake, configure, clock):
    fake.run(broken)
    swept()
    stage = Stage.objects.get()
    assert redo.assess_redo(stage, clock.time()).risk == "may_duplicate"
    configure(WATCH_TASKS={"*.charge": {"safe_to_repeat": True}})
    assert redo.assess_redo(stage, clock.time()).risk == "safe"


def test_nothing_is_run_again_without_an_approval(fake, clock, staff):
    fake.run(broken)
    fake.run(too_slow, key="job-2")
    clock.settle()
    proposing.propose(staff.operator, Stage.objects.all())
    clock.settle()
    assert fake.queued == [] and Case.objects.open().count() == 2


def test_a_rerun_that_never_begins_is_unknown_and_one_that_runs_long_is_not(fake, clock, approved):
    for key in (KEY, "job-2"):
        fake.run(broken, key=key)
    swept()
    approved(Stage.objects.all())
    clock.settle(within=60)
    fake.watcher.begin(lambda: Job("shop.tasks.charge", "job-2"))
    for _ in range(6):
        clock.sleep(reruns.RESULT_DUE_IN / 3)
        clock.settle(within=1)
    assert (standing(KEY), standing("job-2")[0], len(fake.queued)) == (("unknown", "unknown"), "accepted", 2)


def test_a_rerun_with_a_new_id_that_ends_before_it_is_recorded_finds_its_case(
    fake, clock, approved, monkeypatch
):
    def run_at_once(message):
        fake.run(fine, key="new-id")
        review.sweep()
        return Job("shop.tasks.charge", "new-id")

    monkeypatch.setattr("reconcile.queues.watch_celery.enqueue_again", run_at_once)
    fake.run(broken)
    swept()
    approved(Stage.objects.all())
    clock.settle(within=60)
    assert (swept(), OperationRecord.objects.count()) == (("done", None), 1)


def test_a_rerun_is_refused_while_the_queue_will_retry_or_is_running_it(fake, clock, approved):
    fake.run(too_slow, retry_in=60)
    swept()
    with pytest.raises(Refused, match="Its queue is going to retry it"):
        approved(Stage.objects.all())
    clock.sleep(60 + verdicts.RETRY_GRACE)
    approved(Stage.objects.all())
    fake.watcher.begin(lambda: Job("shop.tasks.charge", KEY))
    clock.settle(within=60)
    assert fake.queued == []
    assert "delivered it again since the approval" in Stage.objects.get().last_error


def test_a_message_that_is_too_large_or_was_changed_is_not_queued(fake, configure, clock, approved):
    fake.run(broken)
    configure(WATCH_MAX_BYTES=5)
    fake.run(broken, key="large")
    swept()
    with pytest.raises(Refused, match="could not be kept"):
        approved(Stage.objects.filter(operation__key="large"))
    JobMessage.objects.update(signed="W10=:forged")
    approved(Stage.objects.filter(operation__key=KEY))
    clock.settle(within=60)
    assert fake.queued == [] and "SECRET_KEY" in report_of(KEY)["attempts"][-1]["error"]


def test_failing_again_alike_voids_no_approval_reopens_no_case_and_is_bounded(fake, staff, monkeypatch):
    monkeypatch.setattr(watched, "MOST_ATTEMPTS", 4)
    for key in (KEY, "closed"):
        fake.run(broken, key=key)
    swept()
    proposal = proposing.propose(staff.operator, Stage.objects.filter(operation__key=KEY))
    triage.close(staff.operator, Case.objects.filter(operation__key="closed"), "It does not matter.")
    for key in (KEY, "closed") * 6:
        fake.run(broken, key=key)
        swept()
    assert (fresh(proposal).state, standing("closed")) == ("pending", ("failed", None))
    assert (len(outcomes(KEY)), Stage.objects.get(operation__key=KEY).facts.unlisted_runs) == (4, 3)
    fake.run(too_slow)
    assert (swept(), fresh(proposal).state) == (("unknown", "unknown"), "void")


def test_an_id_that_is_used_again_after_a_success_is_other_work(fake):
    reused = {"key_may_be_reused": True}
    for function in (broken, fine, fine, broken):
        fake.run(function, job=reused)
        swept()
    first, second = OperationRecord.objects.order_by("id")
    assert (first.status, second.status, second.key[:7]) == ("done", "failed", "job-1 (")


def test_jobs_that_fail_alike_are_one_incident_and_are_repaired_in_bulk(
    fake, clock, staff, run_out, monkeypatch
):
    monkeypatch.setattr(review, "CHUNK", 5)
    for number in range(14):
        fake.run(broken, key=f"k{number}")
    fake.run(too_slow, key="x", task="shop.tasks.ship")
    fake.run(too_slow, key="y", task="shop.tasks.invoice")
    swept()
    assert sorted(incident.cases.count() for incident in Incident.objects.all()) == [1, 1, 14]
    proposal = proposing.propose(staff.operator, Stage.objects.filter(state="failed"))
    approvals.approve(staff.approver, proposal, acknowledgement="may duplicate")
    clock.settle(within=60)
    assert len(fake.queued) == 10  # The first batch must succeed before the rest follow.
    for begin, end in ((0, 10), (10, 14)):
        for _task, key in fake.queued[begin:end]:
            fake.run(fine, key=key)
        swept()
        clock.settle(within=60)
    assert (run_out(proposal).state, len(fake.queued), Case.objects.open().count()) == ("done", 14, 2)


def test_patterns_choose_team_tenant_masking_and_what_to_ignore(fake, configure, client, staff):
    configure(
        WATCH_TASKS={
            "shop.tasks.noisy": {"ignore": True},
            "shop.*": {"team": "payments", "tenant": "order.shop", "masked": ["customer"]},
            "*": {"team": "everyone", "masked": ["iban"], "runbook": "https://wiki.example/jobs"},
        }
    )
    fake.run(broken, key="noisy", task="shop.tasks.noisy")
    fake.run(broken, "ann@example.com", order={"shop": 7, "iban": "DE0212"}, api_key="sk-abcdef", note="<i>")
    assert (swept("noisy"), report_of(KEY)["case"]["team"]) == (None, "payments")
    record = OperationRecord.objects.get()
    assert record.tenant == "7" and "sk-abcdef" not in json.dumps(record.input)
    assert list(search.find(staff.operator, KEY).matches) == [record.id]
    client.force_login(staff.operator)
    page = client.get(url("operation", record.id)).text
    for shown in ("ValueError: No stock for [hidden]", "in broken", "&lt;i&gt;", "wiki.example/jobs"):
        assert shown in page
    assert "ann@example.com" not in page and "DE0212" not in page
    assert client.get(url("incident", Incident.objects.get().id)).status_code == 200
    (listed,) = Caller().get("/operations", operation="shop.tasks.charge", key=KEY).json()["items"]
    assert (listed["stages"]["run"]["state"], listed["input"]["customer"]) == ("failed", "[hidden]")


@pytest.mark.parametrize(("given", "masked"), [("{'password': 'hunter2'}", []), ("4242", ["card"])])
def test_arguments_that_no_function_names_are_hidden_if_any_may_be_secret(given, masked):
    assert Arguments(Job("gone", KEY, [given]), masked).shown == {"args": "[hidden]"}
    assert Arguments(Job("gone", KEY, ["plain"]), []).shown == {"args": ["plain"]}


def test_arguments_are_hidden_behind_a_decorator_that_hides_their_names():
    assert Arguments(Job("task", KEY, ["4242"], function=fine), ["card"]).shown == {"args": "[hidden]"}


def test_a_secret_in_a_header_or_an_address_is_not_shown():
    given = {"headers": {"X-Api-Key": "abcdef"}, "source": "sftp://ann:hunter2@h.example/in"}
    assert Arguments(Job("task", KEY, kwargs=given), []).shown == {
        "headers": {"X-Api-Key": "[hidden]"},
        "source": "sftp://[hidden]@h.example/in",
    }


def test_showing_arguments_evaluates_nothing():
    lazy = {"rows": Stage.objects.all(), "user": SimpleLazyObject(broken), "stage": Stage(id=3)}
    assert Arguments(Job("task", KEY, kwargs=lazy), ["rows", "user"]).shown == {
        "rows": "<QuerySet>",
        "user": "<SimpleLazyObject>",
        "stage": {"model": "reconcile.Stage", "pk": 3},
    }


def test_the_manuals_settings_do_what_it_says(fake, configure):
    names = {"INSTALLED_APPS": [], "urlpatterns": []}
    for example in examples("watch.md"):
        exec(example, names)
    configure(WATCH_TASKS=names["RECONCILE"]["WATCH_TASKS"])
    fake.run(broken, task="shop.tasks.refresh_stock", shop_id=7)
    fake.run(broken, task="metrics.count")
    swept()
    record = OperationRecord.objects.get()
    assert (record.team, record.tenant, record.is_safe_to_repeat) == ("payments", "7", True)


def test_erasing_takes_the_arguments_the_traceback_and_the_message(fake, capsys):
    fake.run(broken, "ann@example.com")
    swept()
    fake.run(fine)
    swept()
    found = people.with_value(OperationRecord.objects.all(), "ann@example.com")
    assert people.erase_operations(found, "admin").count == 1
    left = [list(model.objects.values()) for model in (OperationRecord, Stage, Evidence, JobMessage, Run)]
    assert "ann@" not in str(left) and not JobMessage.objects.exists()
    call_command("reconcile", "list", "--json")
    assert json.loads(capsys.readouterr().out)[0]["status"] == "done"


def test_one_row_that_cannot_be_judged_holds_up_no_other(fake):
    for key in ("bad", KEY):
        fake.run(broken, key=key)
    Run.objects.filter(key="bad").update(log={"requests": 5})
    assert (swept(), Run.objects.get().key) == (("failed", "job_failed"), "bad")


def test_a_fault_of_our_own_never_reaches_the_job_but_the_queues_timeout_does(fake, monkeypatch, caplog):
    def fail(*_):
        raise raised

    monkeypatch.setattr("reconcile.watching.runs.Arguments", fail)
    raised = KeyError()
    assert fake.run(fine) == "result" and "watching_failed" in caplog.text
    monkeypatch.setattr(watcher, "_timeouts", {TimeLimit})
    raised = TimeLimit()
    with pytest.raises(TimeLimit):
        fake.run(fine)


def test_a_protected_task_in_doubt_has_one_case_and_its_repeats_add_none(fake, new_account, clock):
    account = new_account()
    account.script("drop_reply")

    @at_most_once(key="order-{order}", provider=Provider("pay", dedupes_for=None), wait=0)
    def charge(order):
        httpx.post(f"{account.url}/charges", json={"ref": "r"})

    for retry_in in (1, 1, None):
        fake.run(charge, 5, retry_in=retry_in)
        clock.settle(within=10)
    with pytest.raises(InDoubt):
        charge(5)
    assert [case.operation.key for case in Case.objects.all()] == ["order-5"]
    assert (len(account.effects()), Run.objects.count()) == (1, 0)


@pytest.mark.parametrize(
    ("setting", "said"),
    [
        ({"WATCH": "celery"}, "WATCH must be a list"),
        ({"WATCH": ["huey"]}, "any of django_q, celery, rq, tasks"),
        ({"WATCH": ["django_q"]}, "cannot be loaded"),
        ({"WATCH_TASKS": {"*": {"mask": ["a"]}}}, "Did you mean 'masked'?"),
        ({"WATCH_TASKS": {"*": {"masked": "card"}}}, "masked must be a list of names"),
        ({"WATCH_TASKS": {"*": "payments"}}, "must be a pattern with a dict"),
        ({"WATCH_LOST_AFTER": 0}, "must be more than 0"),
    ],
)
def test_a_wrong_setting_is_named(configure, setting, said):
    configure(**setting)
    assert said in " ".join(found.msg for found in checks.run_checks(tags=["reconcile"]))
