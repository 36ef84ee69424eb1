import json
import random
from urllib.parse import quote

import pytest
from django.apps import apps
from django.core import serializers

from reconcile.models import OperationRecord
from reconcile.models.derived import SearchTerm
from reconcile.retention import erasure, people
from reconcile.search import finding, index
from reconcile.worker import tasks
from tests.api.conftest import Caller
from tests.console.reading import keys_in, text_of
from tests.search.conftest import ADDRESS, CARD, LINK, PHONE, THEIR_ID, TOKEN, found, index_all, reader
from tests.support import new_task, stage_of

TICKETS = {
    ("key", "whole"): [
        "e-42",
        " E-42\n",
        "E-\u200b42",
        "\ufeffE\u201142\u00a0",
        "Ｅ－４２",
        "E - 42",
        "“E-42”.",
    ],
    ("key", "start"): ["E-4"],
    ("key", "word"): ["42"],
    ("key", "within"): ["orders-E-42.csv", "orders-e-42 (1).csv", "Where is my export E-42, please?"],
    ("provider_ref", "whole"): [THEIR_ID.upper(), f"https://dashboard.example/refunds/{THEIR_ID}?tab=1"],
    ("provider_ref", "start"): ["re_3nq"],
    ("provider_ref", "part"): ["3NqX", "LkdIwH", "cDeF"],
    ("request_id", "within"): ["https://dashboard.example/logs?id=req_Zq81"],
    ("request_id", "whole"): ["REQ_ZQ81"],
    ("recipient", "whole"): [ADDRESS.lower(), f"Jo Smith <{ADDRESS}>", f"mailto:{ADDRESS}"],
    ("address", "start"): ["ledger@fi"],
    ("file", "whole"): ["march orders.CSV"],
    ("link", "whole"): [
        LINK,
        f"<{LINK[:-1]}?utm_source=mail>",
        LINK.removeprefix("https://"),
        f"{LINK[:30]}\n{LINK[30:]}",
        f"https://scanner.example/?url={quote(LINK, safe='')}&data=1",
        f"I opened {LINK} and got nothing.",
    ],
    ("link", "part"): [TOKEN, LINK.replace("shop.example", "www.shop.example")],
}


@pytest.mark.parametrize("is_indexed", [False, True])
def test_it_finds_whatever_a_ticket_gives_and_says_why(letter, e_42, is_indexed):
    letter.start("F-7", {"to": PHONE}, "acme")
    if is_indexed:
        index_all()
    for why, listed in TICKETS.items():
        # A random reference may begin a word with 42, and an id may be 42, even that of E-42 itself.
        texts = [text for text in listed if text != str(e_42.id)]
        got = {text: [match for match in found(text) if match[1] != "id"][:1] for text in texts}
        assert got == {text: [("E-42", *why)] for text in texts}
    assert found("+44 (20) 7946-0123") == [("F-7", "recipient", "whole")]
    assert found(stage_of(e_42).reference[:9].upper()) == [("E-42", "reference", "start")]
    assert ("E-42", "id", "whole") in found(f"#{e_42.id}")
    assert found(f"http://testserver/ops/operations/{e_42.id}/#stage") == [("E-42", "page", "whole")]
    assert found(f"https://staging.example/ops/operations/{e_42.id}") == [("E-42", "page", "part")]

    pieces = [ADDRESS[:-1], ADDRESS[1:], "jo.smith", "example.com", "7946 0123", LINK[:-4], TOKEN[:-1], CARD]
    odd = [
        "",
        "\u200b",
        "%",
        "_",
        "\0",
        "\ud800",
        "http://[",
        "/ops/operations/" + "9" * 30,
        "9" * 30,
        "a " * 999,
    ]
    assert {text: found(text) for text in pieces + odd if found(text)} == {}


def test_the_index_finds_any_six_characters_of_a_key_among_keys_that_look_alike(letter, monkeypatch):
    monkeypatch.setattr(finding, "MOST_CANDIDATES", 5)
    chance = random.Random(1)
    keys = [f"subscription-renewal-{chance.getrandbits(40 + 4 * n):x}" for n in range(12)]
    letter.start_many({"key": key} for key in keys)
    index_all()
    for key in keys[:3]:
        parts = [key[start : start + 6] for start in range(20, len(key) - 5)] + [key[-4:], key[2:-1]]
        assert [part for part in parts if key not in [match[0] for match in found(part, most=3)]] == []


def test_a_small_tenants_work_is_not_crowded_out_and_others_leave_no_trace(letter, e_42, monkeypatch):
    monkeypatch.setattr(finding, "MOST_CANDIDATES", 5)
    letter.start_many(({"key": f"order-{n}", "input": {"to": ADDRESS}} for n in range(8)), tenant="acme")
    letter.start("order-9", {}, "globex")
    for _ in range(2):
        theirs = finding.find("ORDER", OperationRecord.objects.all(), ["globex"], 2)
        assert (len(theirs.matches), theirs.more) == (1, False)
        assert finding.find("order", OperationRecord.objects.all(), None, 2).more
        for text in ("E-42", ADDRESS, LINK, f"/ops/operations/{e_42.id}/", str(e_42.id)):
            assert "E-42" not in [key for key, *_ in found(text, ["globex"])]
        index_all()
    page = reader("globex").get("/ops/search/", {"q": ADDRESS, "tenant": "acme"})
    assert "Nothing was found" in page.text and "More may match" not in page.text


def test_an_id_that_arrives_after_the_operation_was_indexed_is_found(letter):
    letter.start("k", {"id": THEIR_ID})
    index_all()
    letter.run("k", {"id": THEIR_ID})
    for _ in range(2):
        assert found(THEIR_ID[5:15]) == [("k", "provider_ref", "part")]
        index_all()


def test_while_the_index_is_behind_whole_keys_are_found_and_the_page_says_so(letter, monkeypatch):
    monkeypatch.setattr(finding, "MOST_UNREAD", 3)
    letter.start_many({"key": f"Old-{n}x"} for n in range(index.LEFT_UNREAD + 2))
    client = reader()
    assert found("Old-0x") == [("Old-0x", "key", "whole")]
    assert "still catching up" in client.get("/ops/search/?q=ld-0x").text
    tasks.run([new_task("index_work")])
    page = client.get("/ops/search/?q=old-0")
    assert keys_in(page) == ["Old-0x"] and "still catching up" not in page.text


def test_erasing_and_purging_take_their_terms_along(letter, e_42):
    index_all()

    def terms():
        return {bytes(term) for term in SearchTerm.objects.values_list("term", flat=True)}

    def content():
        return {term for term in terms() if term[0] == 0xFF or b"firm" in term or b"march" in term}

    stored = [
        list(model.objects.values_list()) for model in apps.get_models() if "derived" in model.__module__
    ]
    assert len(content()) > 3 and not any(text in str(stored) for text in ("jo.smith", TOKEN.lower(), CARD))
    erasure.erase(erasure.finished(), [e_42.id])
    assert content() == set() and found("e-4") == [("E-42", "key", "start")]
    people.erase_operations([e_42.id], "someone")
    assert terms() and not {b"e-42", b"42"} & terms()
    erasure.purge(erasure.finished(), [e_42.id])
    assert terms() == set()


def test_what_a_release_without_the_index_erased_is_not_found_and_goes_within_a_day(e_42, clock):
    index_all()
    list(index.follow_erasures())
    OperationRecord.objects.update(input={}, erased_at=e_42.created_at)
    theirs = SearchTerm.objects.filter(term=b"ledger@firm.example")
    assert theirs.exists() and found("ledger@firm.example") == found(ADDRESS) == []
    clock.sleep(index.DAY + 1)
    list(index.follow_erasures())
    assert not theirs.exists()


def test_the_console_the_api_and_the_command_agree_and_show_no_masked_value(letter, e_42, command):
    letter.start("E-43", {"to": ADDRESS}, "globex")
    client, matched = reader(), {"field": "recipient", "how": "whole", "value": None}
    page, hints = (client.get(f"/ops/search/{end}", {"q": ADDRESS}) for end in ("", "suggestions/"))
    answer, printed = Caller().get("/search", q=ADDRESS), command("list", "--search", ADDRESS, "--json")
    assert keys_in(page) == ["E-43", "E-42"] and text_of(page).count("Recipient matches") == 2
    assert [item["label"] for item in hints.json()["items"]] == ["letter E-43", "letter E-42"]
    for items in (answer.json()["items"], json.loads(printed)):
        assert [(item["key"], item["matched"]) for item in items] == [("E-43", matched), ("E-42", matched)]
    assert "smith" not in f"{page.text}{hints.text}{answer.text}{printed}".lower()

    for limits, query in (({"tenants": ["acme"]}, {}), ({}, {"status": "done"}), ({}, {"tenant": "acme"})):
        assert [
            item["key"] for item in Caller(**limits).get("/search", q="e-4", **query).json()["items"]
        ] == ["E-42"]
    assert Caller(operations=["other"]).get("/search", q=ADDRESS, limit=1).json()["more"] is False
    assert "(matched: key, start)" in command("list", "--search", "e-4", "--tenant", "acme")
    letter.start("E-420", {}, "acme")
    assert client.get("/ops/search/?q=e-42").url == f"/ops/operations/{e_42.id}/"
    assert keys_in(client.get("/ops/search/?q=e-42&list=1")) == ["E-42", "E-420"]
    assert "Found by search: Link matches." in client.get("/ops/search/", {"q": LINK}, follow=True).text
    assert client.get("/ops/search/", {"q": "http://testserver/ops/approvals/7/"}).url == "/ops/approvals/7/"


def test_a_tenant_filter_takes_any_case_or_a_part_and_never_means_two_tenants(letter):
    for tenant in ("Acme", "acme-eu", "globex"):
        letter.start(f"of-{tenant}", {}, tenant)
    client = reader()
    for _ in range(2):
        for typed, tenant in {" ACME\u200b": "Acme", "glob": "globex", "-EU": "acme-eu"}.items():
            page = client.get("/ops/operations/", {"tenant": typed})
            assert keys_in(page) == [f"of-{tenant}"] and f'value="{tenant}"' in page.text
        for path in ("operations/", "queue/", "search/"):
            refused = client.get(f"/ops/{path}", {"tenant": "acm", "q": "of"})
            assert refused.status_code == 400 and "Choose one: Acme, acme-eu" in refused.text
        index_all()
    assert "cme" not in reader("globex").get("/ops/operations/", {"tenant": "e"}).text


def test_work_writes_nothing_for_the_index_and_a_dump_brings_it_back(e_42):
    assert not SearchTerm.objects.exists()
    index_all()
    dump = serializers.serialize("json", SearchTerm.objects.all())
    SearchTerm.objects.all().delete()
    assert found(ADDRESS) == []
    for row in serializers.deserialize("json", dump):
        row.save()
    assert found(ADDRESS) == [("E-42", "recipient", "whole")]
