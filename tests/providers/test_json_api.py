import hmac
import json
from decimal import Decimal

import pytest

from reconcile import DefinitionError, ReconcileError
from reconcile.models.cases import Case
from reconcile.models.webhooks import WebhookEvent
from reconcile.providers.direct import asking
from reconcile.providers.events import Delivery
from reconcile.providers.json_api import Fields, JsonApi
from reconcile.testing.proxy import HttpProxy
from tests.providers.deliveries import SECRET, deliver, from_standard
from tests.providers.stand_ins import serving
from tests.support import stage_of

FIELDS = {
    "reference": "meta.ours",
    "id": "uid",
    "status": "state.code",
    "done": ["Paid", 2],
    "accepted": "open",
    "failed": ["void"],
    "amount": "total",
    "currency": "unit",
    "major_units": True,
}


def payout(reference="old", code="PAID", total="12.50", unit="eur"):
    return {"uid": 7, "meta": {"ours": reference}, "state": {"code": code}, "total": total, "unit": unit}


class Api:
    """Answers with the page that the query's `page` names, or with the body that it was sent."""

    def __init__(self):
        self.pages, self.seen = {}, []

    def answer(self, path, query, headers, body):
        self.seen.append((path, headers, body))
        if body:
            return 200, {"result": payout(json.loads(body)["meta"]["ours"], "open")}
        page = self.pages.get(query.get("page", "1"))
        return (404, {}) if page is None else (200, page)


@pytest.fixture
def api():
    with serving(Api()) as running:
        yield running


@pytest.fixture
def connect(api):
    def connect(**options):
        routes = {
            "send": "PUT /shops/{input.shop}/payouts",
            "item": "result",
            "lookup": "/payouts?ref={reference}",
        }
        return JsonApi(
            "api", api.url, **{**routes, "fields": FIELDS, "dedupes_for": None, "lookup_lag": 0, **options}
        )

    return connect


@pytest.fixture
def look(connect, run):
    def look(**options):
        provider = connect(**options)
        return run(provider, provider.send, provider.find, adopt="old").state

    return look


def test_a_send_is_shaped_by_configuration_and_followed_up_by_id(api, connect, run):
    provider = connect(fetch="/payouts/{provider_ref}", dedupes_for=3600, idempotency_header="X-Once")
    api.pages["1"] = {"result": payout()}
    asked = {"shop": "a/b?c", "meta": {"note": "x"}, "cents": 1250, "currency": "EUR"}
    stage = run(provider, provider.send, provider.find, asked, amount="cents", currency="currency")
    (path, headers, body), (fetched, _, _) = api.seen
    assert (stage.state, path, fetched) == ("done", "/shops/a%2Fb%3Fc/payouts", "/payouts/7")
    assert json.loads(body)["meta"] == {"note": "x", "ours": stage.reference}
    assert headers["X-Once"] == stage.reference


@pytest.mark.parametrize("asked", [{}, {"shop": ".."}, {"shop": {}}])
def test_input_that_cannot_fill_the_path_is_refused_unsent(asked, api, connect, run):
    provider = connect()
    stage = run(provider, provider.send, input=asked)
    assert (stage.state, api.seen) == ("failed", [])
    assert "input.shop" in stage.last_error


@pytest.mark.parametrize(
    ("change", "kind", "amount"),
    [
        ({}, "done", 1250),
        ({"code": 2, "total": Decimal("0.29")}, "done", 29),
        ({"total": 500, "unit": "JPY"}, "done", 500),
        ({"total": "1.250", "unit": "KWD", "code": "open"}, "accepted", 1250),
        ({"code": "void"}, "rejected", None),
        ({"code": "reviewing"}, "unknown", None),
        ({"total": None}, "unknown", None),
        *(({"total": total}, "mismatch", None) for total in ("12.505", "12,50", "NaN", "1e999999999", True)),
    ],
)
def test_fields_give_each_value_its_meaning_and_no_other(change, kind, amount):
    outcome = Fields(**FIELDS).read(payout(**change))
    assert (outcome.kind, outcome.amount) == (kind, amount)


@pytest.mark.parametrize(
    ("onward", "options"), [("?page=2", {}), ("2", {"cursor": "page"})], ids=["by_url", "by_cursor"]
)
@pytest.mark.parametrize(("last", "state"), [([payout()], "done"), ([], "missing"), (None, "unknown")])
def test_absence_needs_every_page(onward, options, last, state, api, look):
    api.pages = {"1": {"rows": [payout("other")], "next": onward}, "2": {"rows": last}}
    assert look(items="rows", next_page="next", **options) == state


def test_a_next_page_elsewhere_does_not_get_our_key(api, look):
    with serving(Api()) as elsewhere:
        api.pages["1"] = {"rows": [], "next": f"{elsewhere.url}/payouts"}
        assert (look(items="rows", next_page="next"), elsewhere.seen) == ("unknown", [])


@pytest.mark.parametrize(("items", "state"), [(None, "missing"), ("rows", "unknown")])
def test_a_404_means_absent_only_where_the_path_names_one_object(items, state, look):
    assert look(items=items) == state


def test_a_misnamed_reference_field_proves_no_absence(api, look):
    api.pages["1"] = {"rows": [payout()]}
    assert look(items="rows", fields={**FIELDS, "reference": "ref"}) == "unknown"


def test_a_webhook_signed_over_its_body_is_taken(connect, run):
    provider = connect(webhook_secret="dummy-secret", signature_header="X-Signature")
    stage = run(provider, provider.send, input={"shop": 1}, within=1)
    body = json.dumps({"data": payout(stage.reference)}).encode()
    signed = {"x-signature": "sha256=" + hmac.new(b"dummy-secret", body, "sha256").hexdigest()}
    assert deliver(provider, Delivery("", signed, body + b" ")) == 401
    assert deliver(provider, Delivery("", signed, body)) == 200
    assert stage_of(stage.operation).state == "done"


@pytest.mark.parametrize(
    ("event_types", "kind", "state"),
    [
        ((), "payout.failed", "failed"),
        ((), "refund.failed", "accepted"),
        ((), "notification.failed", "accepted"),
        ("payout.*", "payout.failed", "failed"),
        ("payout.*", "fee.failed", "accepted"),
    ],
)
def test_an_event_about_something_else_under_our_reference_does_not_fail_the_stage(
    connect, run, event_types, kind, state
):
    provider = connect(webhook_secret="dummy-secret", signature_header="X-Signature", event_types=event_types)
    stage = run(provider, provider.send, input={"shop": 1}, within=1)
    body = json.dumps(
        {"event_type" if event_types else "type": kind, "data": payout(stage.reference, "void")}
    ).encode()
    signed = {"x-signature": hmac.new(b"dummy-secret", body, "sha256").hexdigest()}
    assert deliver(provider, Delivery("", signed, body)) == 200
    assert stage_of(stage.operation).state == state


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"send": "GET /payouts"}, "send is a path"),
        ({"lookup": "/payouts/{ref}"}, "{ref} is not"),
        ({"fetch": "/payouts"}, "fetch must hold"),
        ({"fields": {}}, "statuses that mean done"),
        ({"fields": {"done": ["a"], "failed": ["A"]}}, "two meanings"),
        ({"lookup": "/payouts", "fields": {"status": "", "reference": ""}}, "lookup must hold"),
    ],
)
def test_a_wrong_configuration_is_named_at_once(options, message, connect):
    with pytest.raises(DefinitionError, match=message):
        connect(**options)


def test_outside_a_stage_a_provider_can_be_asked_but_not_changed(api, connect):
    provider = connect(send="/payouts")
    api.pages["1"] = {"result": payout()}
    with asking(provider, "old") as call:
        assert [each.kind for each in provider.find(call)] == ["done"]
        with pytest.raises(ReconcileError, match="Only a stage"):
            provider.send(call)
    assert len(api.seen) == 1


@pytest.mark.parametrize(
    ("more", "state"),
    [
        ({"has_more": True}, "unknown"),
        ({"links": {"next": "?page=2"}}, "unknown"),
        ({"next": None}, "missing"),
    ],
)
def test_a_first_page_that_says_there_are_more_proves_no_absence(more, state, api, look):
    api.pages["1"] = {"rows": [payout("other")], **more}
    assert look(items="rows") == state


@pytest.mark.parametrize(
    ("rows", "options", "state"),
    [
        ([], {}, "missing"),
        ([payout("other")], {}, "unknown"),
        ([payout("other")], {"next_page": False}, "missing"),
        ([payout("other"), payout()], {}, "done"),
        ([payout(code="void")], {}, "failed"),
        ([payout("other"), payout(code="void")], {}, "unknown"),
        ([{"uid": 1}], {"lookup": "/payouts", "next_page": False}, "unknown"),
    ],
)
def test_a_list_of_other_peoples_objects_must_say_that_it_ends(rows, options, state, api, look):
    api.pages["1"] = {"rows": rows}
    assert look(items="rows", **options) == state


@pytest.mark.parametrize(
    ("body", "kind"),
    [
        ({"details": [{"issue": "ORDER_ALREADY_CAPTURED"}]}, "unknown"),
        ({"error": "duplicate_reference"}, "unknown"),
        ({"error": "account_not_exists"}, "rejected"),
    ],
)
def test_a_refusal_of_what_the_provider_has_already_is_no_failure(body, kind, api, connect, run):
    with HttpProxy(api.url) as proxy:
        provider = connect()
        provider.base_url = proxy.url
        proxy.script("answer", status=422, body=json.dumps(body))
        assert run(provider, provider.send, input={"shop": 1}).evidence.earliest("id").kind == kind


def test_news_that_the_fields_cannot_read_is_shown_and_opens_a_case_on_finished_work(connect, run):
    provider = connect(webhook_secret=SECRET)
    stage = run(provider, provider.send, input={"shop": 1}, within=1)
    deliver(provider, from_standard({"something": "else"}))
    deliver(provider, from_standard(payout(stage.reference, "reviewing")))
    assert (WebhookEvent.objects.filter(status="unmatched").count(), Case.objects.count()) == (2, 0)
    deliver(provider, from_standard(payout(stage.reference)))
    deliver(provider, from_standard({"uid": 7, "state": {"code": "charged_back"}}))
    assert (Case.objects.get().reason, stage_of(stage.operation).state) == ("unclear_news", "done")


@pytest.mark.parametrize("options", [{}, {"signature_header": "X-Signature"}])
def test_a_public_key_is_not_taken_for_a_secret(options, connect):
    with pytest.raises(DefinitionError, match="not a shared secret"):
        connect(webhook_secret=SECRET.replace("whsec_", "whpk_"), **options)
