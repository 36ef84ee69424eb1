import csv
import io

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile
from django.urls import reverse

from reconcile.access import audit_trail
from reconcile.console.views import statements
from reconcile.engine import claims
from reconcile.engine.capacity import pauses
from reconcile.models.statements import SavedMapping, Statement
from reconcile.statements import approval, jobs, previews, service, storage
from tests.console.reading import text_of

INDEX = "/ops/statements/"


def url(name, statement):
    return reverse(f"reconcile:statement{name}", args=[statement.id])


def upload(client, path, name="march.csv", **fields):
    file = SimpleUploadedFile(name, path.read_bytes())
    return client.post(INDEX, {"file": file, "provider": "refunds", **fields}, follow=True)


def downloaded(response):
    return list(csv.DictReader(io.StringIO(b"".join(response.streaming_content).decode("utf-8-sig"))))


@pytest.mark.long
def test_a_person_uploads_maps_previews_and_applies_in_a_browser(shop, person, browser, save):
    lost, done = shop.refund("lost", "drop_reply"), shop.refund("done")
    rows = f"{lost.reference};re_7;10,00;bezahlt;03/04/2026\n{done.reference};;10,00;bezahlt;03/04/2026\n"
    path = save(f"Order;Number;Value;Outcome;Day\n{rows};re_9;-5,00;bezahlt;04/04/2026\n")
    page = browser.open(person("operator"))

    def send():
        page.goto(INDEX)
        page.get_by_label("File", exact=True).set_input_files(path)
        page.get_by_label("Provider", exact=True).select_option("refunds")
        page.get_by_role("button", name="Preview").click()

    send()
    columns = {
        "Our reference": "Order",
        "Provider’s id": "Number",
        "Status": "Outcome",
        "Amount": "Value",
        "Date": "Day",
    }
    for label, column in columns.items():
        page.get_by_label(label, exact=True).select_option(column)
    page.get_by_label("Currency, where").fill("EUR")
    page.get_by_role("button", name="Preview").click()
    page.get_by_text('Row 2, column "Day": "03/04/2026" could be 3 April or 4 March').wait_for()
    browser.check(page)
    page.get_by_label("Date order").select_option("dmy")
    page.get_by_role("button", name="Preview").click()
    page.get_by_text('These statuses are not known: "bezahlt"').wait_for()
    page.get_by_role("link", name="Choose how to read it").click()
    page.get_by_label("“bezahlt”").select_option("done")
    page.get_by_role("button", name="Preview").click()
    page.get_by_text("It happened.", exact=True).wait_for()
    browser.check(page)
    assert shop.stage("lost").state == "unknown"

    page.get_by_role("button", name="Apply").click()
    page.get_by_text("Evidence added").wait_for()
    send()  # The next file with these headers needs no step.
    page.get_by_text("Applying it would change nothing.").wait_for()
    assert (shop.stage("lost").state, shop.stage("lost").provider_ref) == ("done", "re_7")
    page.set_viewport_size({"width": 390, "height": 800})
    browser.check(page, ["light"])
    page.goto(INDEX)
    browser.check(page, ["light"])


def test_groups_are_paged_and_the_report_holds_every_line(shop, person, client, monkeypatch):
    monkeypatch.setattr(storage, "PART_ROWS", 7)
    monkeypatch.setattr(statements, "PAGE_SIZE", 10)
    client.force_login(person("operator"))
    rows = [shop.row(provider_ref=f"<b>{n}</b>") for n in range(23)]
    first = upload(client, shop.file(*rows, shop.row(shop.refund("a"))), name="<i>march.csv")
    assert "<b>" not in first.text and "<i>" not in first.text and "&lt;b&gt;9&lt;" in first.text
    statement = Statement.objects.get()
    pages = [client.get(url("", statement), {"group": "only_provider", "page": n}) for n in (1, 2, 3)]
    numbers = [row.get_cell("row") for page in pages for row in page.context["table"].rows]
    assert numbers == [str(number) for number in range(2, 25)]
    assert len(downloaded(client.get(url("-report", statement)))) == 24
    (agreed,) = downloaded(client.get(url("-report", statement), {"group": "agreed"}))
    assert (agreed["key"], agreed["our_state"], agreed["our_amount"]) == ("a", "done", "10.00")


def test_the_mapping_step_does_not_promise_utc_for_a_file_with_a_usual_zone(shop, person, client, save):
    client.force_login(person("operator"))
    preview = upload(client, save("reference,交易时间,金额\na,2026-03-04 10:00:00,10.00\n"))
    assert "read as Asia/Shanghai" in preview.text
    assert "Empty for the usual one" in client.get(url("-mapping", Statement.objects.get())).text


def test_a_queued_statement_shows_its_progress_and_then_its_preview(shop, person, client, configure):
    configure(STATEMENTS={"QUEUE_ABOVE_BYTES": 10})
    client.force_login(person("operator"))
    text = upload(client, shop.file(shop.row(provider_ref="re_1"))).text
    assert "<progress" in text and "Waiting for a worker." in text
    shop.clock.settle(within=60)
    assert "has this reference or id." in client.get(url("", Statement.objects.get())).text


def test_cap_2_a_tenants_people_reach_only_their_own_statements(shop, person, client):
    stages = [shop.refund(tenant, "drop_reply", tenant=tenant) for tenant in ("acme", "zenith")]
    path = shop.file(*map(shop.row, stages))
    client.force_login(person("operator"))
    upload(client, path, "all.csv"), upload(client, path, "zenith.csv", tenant="zenith")
    client.force_login(person("limited", "operator", tenants=["acme", ""]))
    for statement in Statement.objects.all():
        assert statement.name not in client.get(INDEX).text
        assert {client.get(url(name, statement)).status_code for name in ("", "-mapping", "-report")} == {404}
        posts = [client.post(url(name, statement)) for name in ("-mapping", "-match", "-apply", "-delete")]
        assert {post.status_code for post in posts} == {404}
    assert [upload(client, path, tenant=tenant).status_code for tenant in ("", "zenith")] == [400, 400]
    assert "zenith" not in upload(client, path, tenant="acme").text
    own = Statement.objects.get(tenant="acme")
    client.post(url("-apply", own), {"digest": own.digest})
    assert [shop.stage(tenant, tenant).state for tenant in ("acme", "zenith")] == ["done", "unknown"]


def test_a_reader_may_look_and_change_nothing(shop, person, client):
    path = shop.file(shop.row(shop.refund("a", "drop_reply")))
    assert client.get(INDEX).status_code == 302
    client.force_login(person("operator"))
    upload(client, path)
    statement = Statement.objects.get()
    client.force_login(person("read-only"))
    assert client.get(url("", statement)).status_code == 200
    names = ("-mapping", "-match", "-apply", "-delete")
    posts = [
        upload(client, path),
        *(client.post(url(name, statement), {"digest": statement.digest}) for name in names),
    ]
    assert {post.status_code for post in posts} == {403}
    assert (Statement.objects.get().state, SavedMapping.objects.count()) == ("preview", 0)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"%PDF-1.7", "The file is a PDF."),
        (b"reference,status\n" + b"a,paid\n" * 3, "more than 2 rows"),
        (b"x" * 1001, "The file is larger than 1000"),
        (b"reference,status\x00\na\x00,pa\x00id\n", "No stage that was searched has"),
    ],
    ids=["PDF", "rows", "bytes", "NUL"],
)
def test_a_file_that_is_odd_or_too_large_gets_a_page_that_says_why(
    shop, person, client, configure, save, content, message
):
    configure(STATEMENTS={"MAX_BYTES": 1000, "MAX_ROWS": 2})
    client.force_login(person("operator"))
    assert message in upload(client, save(content)).text


def test_cap_4_uploads_and_reports_are_rate_limited(shop, person, client, monkeypatch):
    monkeypatch.setattr(statements, "MATCH_RATE", "1/m")
    monkeypatch.setattr(statements, "REPORT_RATE", "1/m")
    client.force_login(person("operator"))
    path = shop.file(shop.row(provider_ref="re_1"))
    assert [upload(client, path).status_code for _ in range(2)] == [200, 429]
    assert [client.get(url("-report", Statement.objects.get())).status_code for _ in range(2)] == [200, 429]


def test_a_statement_that_is_held_or_being_matched_does_not_wait_for_a_worker(
    shop, person, client, configure
):
    configure(STATEMENTS={"QUEUE_ABOVE_BYTES": 10})
    client.force_login(person("operator"))
    upload(client, shop.file(shop.row(provider_ref="re_1")))
    path, job = url("", Statement.objects.get()), jobs.operation.records().get()
    pauses.pause("record", job.id)
    assert "It is paused" in client.get(path).text
    pauses.resume("record", job.id)
    claims.claim_stage(job.stages.get().id)
    assert "You can leave this page" in client.get(path).text


def test_a_withdrawal_that_a_command_drafted_is_not_said_to_wait_for_approval(
    shop, person, client, configure
):
    shop.apply(shop.row(shop.refund("lost", "drop_reply")))
    configure(ENVIRONMENT="production")
    statement = Statement.objects.get()
    assert service.withdraw(audit_trail.COMMAND_LINE, statement, "Misread.").state == "draft"
    client.force_login(person("operator"))
    assert (
        "A draft. Nothing happens unless a person submits it." in client.get(url("-withdraw", statement)).text
    )


def test_a_stage_that_has_settled_since_the_match_is_not_called_unknown(shop, person, client):
    shop.refund("lost", "drop_reply")
    client.force_login(person("operator"))
    upload(client, shop.file(shop.row(provider_ref="re_1", date="")))
    first = Statement.objects.get()
    shop.apply(shop.row(shop.stage("lost")))
    assert shop.stage("lost").state == "done"
    assert "Stages that were unknown, and that this file" in client.get(url("", first)).text


def test_a_job_that_is_not_running_is_not_said_to_be(shop, person, client, configure, monkeypatch):
    configure(STATEMENTS={"QUEUE_ABOVE_BYTES": 10})
    client.force_login(person("operator"))
    upload(client, shop.file(shop.row(provider_ref="re_1")))
    address = url("", statement := Statement.objects.get())
    claims.claim_stage(jobs.record_of(statement).stages.get().id)
    assert "You can leave this page" in client.get(address).text
    shop.clock.sleep(86_400)  # Its worker has died.
    assert "Waiting for a worker." in client.get(address).text

    monkeypatch.setattr(previews, "match", lambda *given: 1 / 0)
    client.post(url("-match", statement))
    shop.clock.settle(within=0)
    assert "The last try was interrupted." in client.get(address).text
    shop.clock.settle(within=3600)
    assert all("march.csv Stopped" in text_of(client.get(path)) for path in (address, INDEX))


def test_a_statement_that_waits_for_its_job_is_not_said_to_be_applied(shop, person, client, monkeypatch):
    monkeypatch.setattr(approval, "AT_ONCE", 0)
    client.force_login(person("operator"))
    upload(client, shop.file(shop.row(shop.refund("lost", "drop_reply"))))
    statement = Statement.objects.get()
    client.post(url("-apply", statement), {"digest": statement.digest})
    assert shop.stage("lost").state == "unknown"
    assert "operator Began to apply a statement" in text_of(client.get("/ops/audit/"))
    assert "is past its preview" in client.get(url("-mapping", statement)).text
