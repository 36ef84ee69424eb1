"""States that once made a list, the search or a form say something false."""

from reconcile.access import audit_trail
from reconcile.models import OperationRecord
from tests.console.reading import field, text_at, told


def test_the_search_says_what_it_needs_and_reports_only_on_a_search_that_it_made(world, client_of):
    world.receipt.start("zebra", {"to": "a@example.com"}, "acme")
    client = client_of("operator")
    assert "zebra" in text_at(client, "search/?q=ze")
    assert "Nothing was found" in (page := text_at(client, "search/?q=z"))
    assert "A part needs two characters" in page
    for text in ("", "z" * 5000):
        assert "Nothing" not in text_at(client, f"search/?q={text}")


def test_a_download_from_a_later_page_says_where_it_starts(world, client_of, configure):
    for key in "abcd":
        world.receipt.start(key, {"to": "a@example.com"}, "acme")
    client, later = client_of("operator"), f"operations/?before={OperationRecord.objects.latest('id').id}"
    assert "CSV from this page on" in text_at(client, later)
    configure(CONSOLE={"MAX_SCAN": 2})
    assert "CSV from the newest 2" in text_at(client, "operations/")
    assert "CSV from the 2 that start here" in text_at(client, later)


def test_a_form_that_is_sent_twice_is_said_to_be_saved(client_of):
    client = client_of("operator")
    seen = field(client.get("/ops/preferences/"), "seen")
    for _press in range(2):
        assert told(client, "preferences/", seen=seen, theme="dark") == "Your preferences are saved."
    assert "Nothing was saved" in client.post("/ops/preferences/", {"seen": seen, "theme": "light"}).text


def test_the_audit_log_gives_no_id_as_a_reason_and_allows_for_erased_names(world, client_of):
    audit_trail.record(world.users["outsider"], "statement.delete", target="1", reason=987)
    page = text_at(client_of("outsider"), "audit/")
    assert "outsider Deleted" in page and "Reason: 987" not in page
    assert "refuses to change" not in page
