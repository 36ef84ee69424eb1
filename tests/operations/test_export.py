import hashlib
import json
import re
from datetime import timedelta

import pytest
from django.test import Client
from django.urls import reverse
from django.utils import timezone

from operations.export import orders
from operations.export.models import Export, Order
from operations.export.stages import export
from operations.providers import mail
from tests.operations.shops import Shop, client_of, look_again, order, rows_of, stored
from tests.support import stage_of

ALL_DONE = dict.fromkeys(["file", "completion", "download", "notify"], "done")


def post(shop, key="E-1", **fields):
    return shop.client.post(reverse("operations:exports"), {"key": key, "merchant": "acme", **fields})


def test_a_user_asks_for_filtered_orders_and_downloads_them_from_the_link_in_the_notice(shop, account, clock):
    assert post(shop, first_day="2026-03-02", last_day="2026-03-07", status="paid").status_code == 302
    assert "Processing" in shop.page()
    clock.settle()

    assert export.get("E-1", "acme").states() == ALL_DONE
    [message] = account.effects()
    assert message["body"]["to"] == "acme-user@example.com"
    content = b"".join(
        shop.client.get(re.search(r"http://\S+", message["body"]["text"])[0]).streaming_content
    )
    rows = rows_of(content)
    assert [row["order"] for row in rows] == ["2", "4", "5", "7"]
    assert list(rows[0].values()) == [
        *("acme", "2", "2026-03-02T12:00:00+00:00", "paid", "buyer-2@example.com", "10.02", "EUR")
    ]
    [file], [manifest] = stored(), stored("*.json")
    assert file.read_bytes() == content
    assert json.loads(manifest.read_text()) == {
        "merchant": "acme",
        "filters": {"from": "2026-03-02", "to": "2026-03-07", "status": "paid"},
        "input_version": 1,
        "rows": 4,
        "bytes": len(content),
        "sha256": hashlib.sha256(content).hexdigest(),
    }
    assert "Ready" in shop.page()


def test_job_t1_a_form_sent_again_makes_no_second_file_or_notice(shop, account, clock):
    for _ in range(2):
        assert [post(shop).status_code for _ in range(2)] == [302, 302]
        clock.settle()
        orders.save(shop.merchant, [order(99)])
    assert (Export.objects.count(), len(stored()), len(account.effects())) == (1, 1, 1)


def test_a_used_form_with_other_filters_is_refused_and_comes_back_with_a_new_key(shop):
    post(shop)
    reply = post(shop, status="paid")
    assert reply.status_code == 400
    assert "already used" in reply.text
    assert (
        post(shop, re.search(r'name="key" value="([^"]+)"', reply.text)[1], status="paid").status_code == 302
    )
    assert export.records().count() == 2


def test_orders_that_change_later_do_not_change_the_right_file(shop, clock, monkeypatch):
    monkeypatch.setattr(orders, "PAGE", 5)
    record = shop.ask()
    orders.save(shop.merchant, [order(1, amount=1), order(13)], removed=[2])
    clock.settle()
    rows = rows_of(shop.download())
    assert [row["order"] for row in rows] == [str(number) for number in range(1, 13)]
    assert rows[0]["amount"] == "10.01"

    orders.save(shop.merchant, [order(3, status="shipped")])
    look_again(record)
    shop.ask("E-2")
    clock.settle()
    assert stage_of(record, "file").evidence.filter(source="lookup", kind="done").exists()
    assert record.states() == ALL_DONE
    later = rows_of(shop.download("E-2"))
    assert [(row["order"], row["amount"]) for row in later[:2]] == [("1", "0.01"), ("3", "10.03")]


def test_an_order_cannot_be_saved_over_its_history(shop):
    with pytest.raises(TypeError, match=r"orders\.save"):
        Order.objects.first().save()


def test_customers_text_stays_text_in_a_spreadsheet_and_amounts_stay_exact(shop, clock):
    names = ["=SUM(A1:A9)", "+1 555", "@home", 'Line\r\nbreak, "quoted"', "张伟", "007"]
    orders.save(shop.merchant, [order(n, customer=name) for n, name in enumerate(names, 1)])
    orders.save(shop.merchant, [order(7, amount=-500, currency="JPY"), order(8, amount=1, currency="KWD")])
    shop.ask()
    clock.settle()
    rows = rows_of(shop.download())
    assert [row["customer"] for row in rows[:6]] == ["'=SUM(A1:A9)", "'+1 555", "'@home", *names[3:5], "'007"]
    assert [row["amount"] for row in rows[6:8]] == ["-500", "0.001"]


def test_an_export_that_matches_no_orders_is_a_file_with_only_its_header(shop, clock):
    record = shop.ask(status="shipped")
    clock.settle()
    assert (record.states(), rows_of(shop.download())) == (ALL_DONE, [])


def test_cap_2_only_the_requesting_user_in_their_tenant_sees_the_export_or_its_file(shop, clock):
    shop.ask()
    clock.settle()
    colleague = shop.member("colleague")
    colleague.is_superuser = True
    colleague.save()
    for other in (client_of(colleague), Shop("initech").client):
        assert other.get(shop.link()).status_code == 404
        assert not re.search(r"E-1\b", other.get(reverse("operations:exports")).text)
    assert Client().get(shop.link()).url.endswith(f"next={shop.link()}%3Foffer")
    assert "E-1 is ready." in shop.client.get(f"{shop.link()}?offer").text
    assert post(shop, "E-2", merchant="globex").status_code == 400
    assert shop.download()

    shop.merchant.members.remove(shop.user)
    assert shop.client.get(shop.link()).status_code == 404
    assert not re.search(r"E-1\b", shop.page())


def test_the_link_serves_nothing_before_it_opens_or_after_it_expires(shop, clock):
    record = shop.ask()
    assert shop.client.get(shop.link()).status_code == 409
    clock.settle()
    assert abs(Export.objects.get().link_expires_at - timezone.now() - timedelta(days=7)) < timedelta(hours=1)
    Export.objects.update(link_expires_at=timezone.now())
    assert shop.client.get(shop.link()).status_code == 410
    assert "Expired" in shop.page()

    look_again(record)
    clock.settle()
    assert (stage_of(record, "download").state, stage_of(record, "download").concern) == ("done", "")


def test_ext_5_the_users_page_says_processing_and_never_failed(shop, connect, clock):
    connect(mail, "neither").script("drop_reply")
    record = shop.ask()
    clock.settle()
    assert stage_of(record, "notify").state == "unknown"
    assert "Processing" in shop.page()
    assert "fail" not in shop.page().lower()


def test_with_no_mail_provider_nothing_is_called_and_the_error_names_the_setting(clock):
    record = Shop().ask()
    clock.settle()
    notify = stage_of(record, "notify")
    assert (notify.state, notify.concern) == ("failed", "exhausted")
    assert 'OPERATIONS["MAIL"]' in notify.last_error


def test_job_t5_the_largest_export_runs_and_one_row_more_is_refused_by_name(shop, set_options, clock):
    set_options(EXPORT_MAX_ROWS=12)
    assert post(shop).status_code == 302
    orders.save(shop.merchant, [order(13)])
    refused = post(shop, "E-2", again="on")
    assert refused.status_code == 400
    assert "at most 12 orders (EXPORT_MAX_ROWS)" in refused.text
    clock.settle()
    assert (Export.objects.count(), export.records().count(), len(rows_of(shop.download()))) == (1, 1, 12)


def test_ext_4_a_large_export_goes_to_the_bulk_lane(shop, monkeypatch):
    monkeypatch.setattr("operations.export.requests.BULK_FROM_ROWS", 10)
    assert (shop.ask().lane, shop.ask("E-2", status="refunded").lane) == ("bulk", "interactive")


def test_cap_4_each_caller_has_a_rate_of_exports_and_of_downloads(shop, set_options, clock):
    set_options(EXPORT_RATE="2/h", DOWNLOAD_RATE="1/h")
    replies = [post(shop, f"E-{number}", again="on") for number in range(1, 4)]
    assert [reply.status_code for reply in replies] == [302, 302, 429]
    assert int(replies[-1]["Retry-After"]) > 0
    clock.settle()
    assert [shop.client.get(shop.link()).status_code for _ in range(2)] == [200, 429]
    shop.client = client_of(shop.member("colleague"))
    assert post(shop, "E-4").status_code == 302


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"first_day": "2026-03-09", "last_day": "2026-03-01"}, "ends before it begins"),
        ({"first_day": "soon"}, "valid date"),
        ({"status": "lost"}, "valid choice"),
        ({"key": ""}, "Reload the page"),
    ],
)
def test_a_bad_request_names_its_cause_and_starts_nothing(fields, message, shop):
    reply = post(shop, **fields)
    assert (reply.status_code, message in reply.text, export.records().count()) == (400, True, 0)


def test_a_user_with_no_address_is_told_so(shop):
    shop.user.email = ""
    shop.user.save()
    assert "no email address" in post(shop).text
    assert not Export.objects.exists()


def test_its_samples_run_under_any_key(account, clock):
    sample, _limit = export.samples()
    records = [export.start(key, sample) for key in ("a", "b")]
    clock.settle()
    assert ([each.states() for each in records], len(account.effects())) == ([ALL_DONE] * 2, 2)


def test_input_that_names_another_tenants_export_is_rejected_and_leaves_it_alone(shop, clock):
    theirs = shop.ask().input
    clock.settle()
    records = [export.start("x", theirs, "globex"), export.start("y", {}, "acme")]
    clock.settle()
    assert [stage_of(each, "file").concern for each in records] == ["rejected"] * 2
    assert (len(stored()), len(rows_of(shop.download()))) == (1, 12)
