import csv
import html
import io
import re

import pytest
from django.test import Client

from reconcile.access import roles
from reconcile.cases import triage
from reconcile.db import clock
from reconcile.models import Evidence
from reconcile.models.cases import Case
from reconcile.models.proposals import Proposal
from reconcile.proposals import closing
from tests.console.reading import field, keys_in
from tests.support import stage_of


def rows_of(response):
    return list(csv.DictReader(io.StringIO(response.getvalue().decode("utf-8-sig"))))


def test_every_figure_on_the_overview_links_to_exactly_its_rows(world, client_of):
    [closed, *_] = world.exhausted(["a", "b", "c"])
    closing.close_cases(world.users["operator"], [world.case_of(closed)], "Not wanted.")
    world.clock.sleep(26 * 3600)
    world.unknown_payout("P-1"), world.unknown_payout("P-2", currency="EUR")
    world.clock.sleep(2 * 3600)
    [late] = world.exhausted(["d"])
    closing.close_cases(world.users["operator"], [world.case_of(late)], "Not wanted.")
    world.unknown_payout("P-3")
    roles.set_preferences(world.users["operator"], time_zone="Asia/Kathmandu")
    client = client_of("operator")
    body = client.get("/ops/").text
    links = re.findall(r'<a [^>]*href="(/ops/queue/[^"]*)"[^>]*>(.*?)</a>', body, re.DOTALL)
    texts = {href: re.sub(r"<[^>]*>", " ", text).split()[-1] for href, text in links}
    figures = {href: int(text) for href, text in texts.items() if text.isdigit()}
    assert len(figures) > 15 and "$2,500.00" in body
    assert figures == {href: len(keys_in(client.get(html.unescape(href)))) for href in figures}


def test_each_view_and_filter_of_the_queue_holds_its_own_cases_and_so_does_its_download(world, client_of):
    operator, client = world.users["operator"], client_of("operator")
    overdue, mine, asleep, closed = map(
        world.case_of, world.exhausted(["overdue", "mine", "asleep", "closed"])
    )
    world.clock.sleep(5 * 3600)
    world.unknown_payout("small", 5, tenant="globex"), world.unknown_payout("large", 900)
    triage.assign(operator, [mine], operator)
    triage.snooze(operator, [asleep], clock.as_datetime(clock.time_now() + 600))
    closing.close_cases(operator, [closed], "Not wanted.")
    expected = {
        "view=mine": ["mine"],
        "view=team&sort=-amount": ["large", "small"],
        "view=team&sort=amount": ["small", "large"],
        "view=unacknowledged": ["overdue", "small", "large"],
        "view=overdue": ["overdue", "mine"],
        "view=snoozed": ["asleep"],
        "view=closed": ["closed"],
        "reason=unknown&tenant=globex&sort=password": ["small"],
        f"owner=operator&incident={overdue.incident_id}&provider=mailer": ["mine"],
    }
    assert {query: keys_in(client.get(f"/ops/queue/?{query}")) for query in expected} == expected
    files = {query: rows_of(client.get(f"/ops/queue/csv/?{query}")) for query in expected}
    assert {query: [row["key"] for row in rows] for query, rows in files.items()} == expected
    assert files["view=team&sort=amount"][0]["amount"] == "0.05"
    assert "429" in files["view=mine"][0]["last_error"]


@pytest.mark.parametrize(
    "path",
    [
        "queue/?opened_from=yesterday",
        "queue/csv/?incident=x",
        "queue/selection/?incident=99999999999999999999",
        "queue/?page=-1",
        "queue/?page=201",
        "queue/?tenant=%00",
        "operations/?before=1e9",
        "audit/?until=soon",
        "approvals/new/?stage=1,x",
    ],
)
def test_an_address_that_cannot_be_read_is_refused_and_never_widens_a_list(admin_client, path):
    assert admin_client.get(f"/ops/{path}").status_code == 400


def test_search_takes_a_key_a_reference_a_providers_id_or_a_request_id(world, client_of):
    record = world.receipt.start("order-1", {}, "acme")
    world.receipt.start("twice", {}, "acme"), world.receipt.start("twice", {}, "globex")
    world.settle()
    stage, client = stage_of(record), client_of("read-only")
    request_id = Evidence.objects.get(stage=stage).request_id
    for text in (" order-1 ", stage.reference, stage.provider_ref, request_id):
        assert client.get("/ops/search/", {"q": text}).url == f"/ops/operations/{record.id}/"
    assert keys_in(client.get("/ops/search/?q=twice")) == ["twice", "twice"]
    theirs = world.receipt.get("twice", "globex")
    assert client_of("outsider").get("/ops/search/?q=twice").url == f"/ops/operations/{theirs.id}/"
    for text in ("", "%", "' OR 1=1 --", "x" * 5000):
        assert 'class="empty"' in client.get("/ops/search/", {"q": text}).text


def test_cap_1_paging_reaches_every_row_once_and_one_page_searches_a_bounded_span(
    world, client_of, configure
):
    configure(CONSOLE={"PAGE_SIZE": 2, "MAX_SCAN": 5, "MAX_ROWS": 3, "MAX_EXPORT_ROWS": 3})
    world.exhausted("abcd")
    for number in range(14):
        world.receipt.start(number, {}, "globex" if number in (0, 1, 2, 13) else "acme")
    client, found, query = client_of("read-only"), [], "?tenant=globex"
    while query:
        response = client.get(f"/ops/operations/{query}")
        found.append(keys_in(response))
        query = html.unescape("".join(re.findall(r'rel="next"\s+href="([^"]*)"', response.text)))
    assert found == [["13"], [], ["2", "1"], ["0"]]
    assert [keys_in(client.get(f"/ops/queue/?page={n}")) for n in (1, 2)] == [["a", "b"], ["c"]]
    assert "of 3+" in client.get("/ops/queue/").text
    refused = client.get("/ops/queue/csv/")
    assert refused.status_code == 400 and "MAX_EXPORT_ROWS" in refused.text


def test_a_bulk_action_covers_the_rows_that_were_shown_and_none_that_arrive_later(world, client_of):
    world.exhausted(["a", "b"]), world.unknown_payout()
    client = client_of("operator")
    shown = field(client.get("/ops/queue/selection/?reason=exhausted"), "case")
    preview = client.post("/ops/approvals/new/", {"do": "preview", "case": shown})
    world.exhausted(["later"])
    client.post("/ops/queue/act/", {"do": "take", "case": shown})
    assert {case.operation.key for case in Case.objects.filter(owner__username="operator")} == {"a", "b"}
    form = {name: field(preview, name) for name in ("stage", "shown", "digest")}
    assert client.post("/ops/approvals/new/", {**form, "do": "submit", "digest": ""}).status_code == 409
    client.post("/ops/approvals/new/", {**form, "do": "submit"})
    assert {item.operation.key for item in Proposal.objects.get().items.all()} == {"a", "b"}


def test_an_incidents_next_step_leaves_out_what_may_duplicate_and_says_so(world, client_of, configure):
    [record, _] = world.exhausted(["a", "b"])
    world.mailer.script("drop_reply"), world.mailer.script("fail", on="lookup", times=None)
    world.receipt.start("doubtful", {}, "acme")
    world.settle()
    client = client_of("operator")
    page = client.get(f"/ops/incidents/{world.case_of(record).incident_id}/").text
    href = html.unescape(re.search(r'href="([^"]*)">Preview the redo', page)[1])
    included, left_out = client.get(href).text.split('id="excluded"')
    assert "Redo 2 stages." in included and "doubtful" not in included
    assert "doubtful" in left_out and "It may duplicate." in left_out
    configure(APPROVALS={"MAX_STAGES": 1})
    assert "Another 2 are not in this preview" in client.get(href).text


@pytest.mark.parametrize(
    ("option", "path"),
    [
        ("SEARCH_RATE", "search/?q=x"),
        ("EXPORT_RATE", "queue/csv/"),
        ("REPORT_RATE", ""),
        ("REPORT_RATE", "audit/"),
    ],
)
def test_cap_4_search_export_and_reports_answer_429_to_one_caller(
    admin_client, clock, configure, django_user_model, option, path
):
    configure(CONSOLE={option: "2/h"})
    replies = [admin_client.get(f"/ops/{path}") for _ in range(3)]
    assert [reply.status_code for reply in replies] == [200, 200, 429]
    other = Client()
    other.force_login(roles.give(django_user_model.objects.create_user("other"), "read-only"))
    assert other.get(f"/ops/{path}").status_code == 200
    assert admin_client.get("/ops/queue/").status_code == 200
    clock.sleep(int(replies[2]["Retry-After"]))
    assert admin_client.get(f"/ops/{path}").status_code == 200
