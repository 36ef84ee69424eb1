import base64
import itertools
import threading
from datetime import UTC, datetime, timedelta

import pytest

from reconcile import Absent, Done, Operation, Provider, Unknown
from reconcile.engine import claims, results
from reconcile.engine.redo import look_up_now
from reconcile.models import Evidence
from reconcile.models.webhooks import WebhookEvent
from reconcile.providers.events import Event
from reconcile.webhooks import matching, storing
from reconcile.worker import perform
from tests.support import stage_of, wait_for, wait_for_state
from tests.webhooks.conftest import NEW, OLD, declare_with_webhook


@pytest.fixture
def sent(account, clock, request):
    """Starts one more message and gives its record and its entry in the provider's ledger."""
    operation, keys = declare_with_webhook(account.url, **getattr(request, "param", {})), itertools.count()

    def send():
        record = operation.start(next(keys))
        clock.settle(within=1)
        assert stage_of(record).state == "accepted"
        return record, {name: account.effects()[-1][name] for name in ("id", "ref")}

    return send


def test_ext_6_an_event_is_stored_and_answered_before_it_is_processed(sent, post, clock):
    record, message = sent()
    assert post(**message, status="delivered").status_code == 200
    assert (WebhookEvent.objects.get().status, stage_of(record).state) == ("pending", "accepted")
    clock.settle(within=1)
    assert (WebhookEvent.objects.get().status, stage_of(record).state) == ("applied", "done")


@pytest.mark.parametrize(
    ("statuses", "sent", "state", "concern"),
    [
        (("accepted", "delivered"), {}, "done", ""),
        (("accepted", "delivered", "failed"), {}, "unknown", "contradiction"),
        (("accepted", "delivered", "failed"), {"failures_are_final": True}, "failed", "reversed"),
    ],
    indirect=["sent"],
)
def test_job_t3_late_and_repeated_events_give_one_state_in_any_order(
    statuses, state, concern, sent, post, clock, account
):
    same_second, orders = datetime.now(UTC), list(itertools.permutations(statuses))
    for order in orders:
        record, message = sent()
        for status in order * 2:
            assert (
                post(f"{message['id']}-{status}", at=same_second, **message, status=status).status_code == 200
            )
            clock.settle(within=0.1)
        stage = stage_of(record)
        assert (stage.state, stage.concern) == (state, concern)
        assert stage.evidence.filter(source="webhook").count() == len(statuses)
    assert len(account.effects()) == len(orders)


def test_both_secrets_verify_during_a_rotation(sent, post):
    _, message = sent()
    assert [post(secret=each, **message, status="delivered").status_code for each in (OLD, NEW)] == [200, 200]


@pytest.mark.parametrize(
    ("fault", "status"),
    [
        ({"secret": "whsec_" + base64.b64encode(b"another").decode()}, 401),
        ({"change": lambda body: body.replace("delivered", "failed")}, 401),
        ({"at": datetime.now(UTC) - timedelta(minutes=6)}, 401),
        ({"padding": "x" * 1_000_000}, 413),
    ],
    ids=["other secret", "altered", "stale", "oversized"],
)
def test_ext_6_a_bad_delivery_is_refused_and_changes_nothing(fault, status, sent, post, clock):
    record, message = sent()
    assert post(**fault, **message, status="delivered").status_code == status
    clock.settle(within=1)
    assert (WebhookEvent.objects.count(), stage_of(record).state) == (0, "accepted")


def test_an_unsigned_delivery_and_an_unknown_provider_are_refused(sent, client):
    assert client.post("/ops/webhooks/notice/", b"\xff", content_type="text/plain").status_code == 401
    assert client.post("/ops/webhooks/other").status_code == 404
    assert client.get("/ops/webhooks/notice").status_code == 405


@pytest.mark.parametrize("foreign", [{"live": False}, {"account": "theirs"}])
def test_an_event_of_another_mode_or_account_changes_nothing_and_is_visible(foreign, sent, post, clock):
    record, message = sent()
    post(**message, **foreign, status="delivered")
    clock.settle(within=1)
    event = WebhookEvent.objects.get()
    assert (stage_of(record).state, event.status) == ("accepted", "unmatched")
    assert "another account, mode or tenant" in event.note


def test_an_event_that_cannot_be_read_is_visible_and_not_acknowledged(sent, post):
    assert post(status="delivered").status_code == 422
    assert "KeyError" in WebhookEvent.objects.get(status="unmatched").note


def test_an_event_about_no_stage_is_kept_as_ignored_and_a_stray_one_is_given_up(sent, post, clock):
    post(id="account")
    post(id="stray", status="delivered")
    clock.settle(within=1)
    assert WebhookEvent.objects.get(status="unmatched").retry_at
    clock.sleep(4 * 86_400)
    clock.settle(within=1)
    assert set(WebhookEvent.objects.values_list("status", "retry_at")) == {
        ("ignored", None),
        ("unmatched", None),
    }


def test_an_event_that_comes_before_the_reply_naming_its_id_is_matched_later(account, post, workers):
    operation = declare_with_webhook(account.url, deadline=60, read_timeout=60)
    account.script("hang", commit=True)
    record = operation.start("k")
    workers.in_thread()
    account.wait_held()
    post(id=account.effects()[0]["id"], status="delivered")
    wait_for(lambda: WebhookEvent.objects.get().status == "unmatched")
    account.release()
    wait_for_state(record, "done")
    assert len(account.effects()) == 1


def test_job_t3_replies_racing_events_on_several_workers_run_later_stages_once(
    account, post, workers, declare
):
    operation = declare(
        declare_with_webhook, url=account.url, stages=["a", "b"], deadline=60, read_timeout=60
    )
    account.configure(deliver_after=0)
    account.script("hang", commit=True, times=12)
    records = [operation.start(key) for key in range(12)]
    for _ in range(2):
        workers.start("--lane", "interactive")
    account.wait_held(12)
    first = account.effects()
    releasing = threading.Timer(0.05, account.release)
    releasing.start()
    for status in ("delivered", "accepted", "delivered"):
        for message in first:
            post(f"{message['id']}-{status}", id=message["id"], ref=message["ref"], status=status)
    releasing.join()
    wait_for(lambda: not WebhookEvent.objects.exclude(status="applied").exists())
    wait_for(lambda: Evidence.objects.filter(source="reply").count() == 24)
    assert [record.states() for record in records] == [{"a": "done", "b": "done"}] * 12
    assert len({each["ref"] for each in account.effects()}) == len(account.effects()) == 24
    assert Evidence.objects.filter(source="webhook").count() == 24


def strays(count):
    return [Event(f"stray-{n}", "", Done(provider_ref=f"theirs-{n}"), f"other-{n}") for n in range(count)]


def test_a_new_event_goes_before_those_to_try_again_and_they_cost_few_queries(
    sent, post, clock, django_assert_max_num_queries
):
    record, message = sent()
    storing.store("notice", strays(500))
    with django_assert_max_num_queries(60):
        matching.match_events()
    clock.sleep(60)
    post(**message, status="delivered")
    assert matching.match_events()
    assert stage_of(record).state == "done"
    tried_again = WebhookEvent.objects.filter(retry_at__gt=matching.clock.now())
    assert tried_again.count() == matching.CHUNK


@pytest.fixture
def finished(clock):
    """Gives a done stage, whose lookup answers with the last of `answers`."""

    def finish(provider_ref="p1", answers=None):
        operation = Operation("job")
        provider = Provider("far", dedupes_for=None, secrets=["a-dummy-account"])
        stage = operation.stage(lambda call: Done(provider_ref=provider_ref), name="act", provider=provider)
        if answers:
            stage.lookup(lambda call: answers[-1])
        record = operation.start("k")
        clock.settle()
        return stage_of(record)

    return finish


@pytest.mark.parametrize("provider_ref", ["x" * 300, "a-dummy-account/7", 0], ids=["long", "secret", "zero"])
def test_an_id_finds_its_stage_however_it_had_to_be_stored(provider_ref, finished):
    stage = finished(provider_ref)
    storing.store("far", [Event("e1", "", Done(provider_ref=provider_ref))])
    matching.match_events()
    assert WebhookEvent.objects.get().stage == stage
    assert stage_of(stage.operation).concern == ""
    assert "a-dummy-account" not in str(list(WebhookEvent.objects.values()))


@pytest.mark.parametrize("kind", [Unknown, Absent])
def test_unclear_news_of_a_stage_without_a_lookup_is_listed(kind, finished):
    finished()
    storing.store("far", [Event("e1", "", kind(provider_ref="p1"))])
    matching.match_events()
    assert "cannot be looked up" in WebhookEvent.objects.get(status="unmatched", retry_at=None).note


def test_a_lookup_that_began_before_the_news_does_not_answer_it(finished, clock):
    answers = [Done(provider_ref="p1")]
    stage = finished(answers=answers)
    look_up_now([stage.id])
    older = perform.perform(claims.claim_stage(stage.id))
    answers.append(Done(provider_ref="p2"))
    storing.store("far", [Event("e1", "", Unknown(provider_ref="p1"))])
    matching.match_events()
    results.report(older)
    clock.sleep(1)
    clock.settle(within=1)
    assert (stage_of(stage.operation).concern, WebhookEvent.objects.get().status) == ("duplicate", "applied")
