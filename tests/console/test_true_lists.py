"""States that once made a list, the search or a form say something false."""

from django import forms
from django.contrib.auth.models import AnonymousUser
from django.http import QueryDict

from operations.merchants import Merchant
from reconcile.access import audit_trail
from reconcile.console.web.forms import EditForm, Names
from reconcile.models import OperationRecord
from reconcile.site import errors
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
    assert "CSV from the next 2" in text_at(client, later)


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


def test_a_second_press_changes_nothing_whatever_the_order_of_names_and_choices(db):
    class Access(EditForm, forms.Form):
        tenants = Names()
        merchants = forms.ModelMultipleChoiceField(Merchant.objects.all())

    first, second = (Merchant.objects.create(slug=name, name=name) for name in "za")
    sent = QueryDict(f"tenants=b%0D%0Aa&merchants={second.pk}&merchants={first.pk}&seen={Access().as_seen()}")
    assert Access(sent, initial={"tenants": "a\nb", "merchants": [first, second]}).is_valid()
    assert not Access(sent, initial={"tenants": "a\nb", "merchants": [first]}).is_valid()


def test_undone_work_is_not_offered_for_cancelling(world, client_of):
    record = world.receipt.start("a", {"to": "a@example.com"}, "acme")
    client = client_of("operator")
    assert "Cancel all" in text_at(client, "operations/?view=pending")
    world.receipt.abandon(record.key, "acme")
    page = text_at(client, "operations/?view=undone")
    assert "No operations here" not in page and "Cancel all" not in page


def test_a_form_from_an_origin_that_is_not_trusted_is_not_said_to_have_expired(rf, monkeypatch):
    monkeypatch.setattr(errors, "reverse", str)  # The site's routes are not installed here.
    monkeypatch.setattr(errors, "_answer", lambda request, status, title, message: str(title))
    request = rf.post("/")
    request.user = AnonymousUser()
    assert errors.stale_form(request, "Origin checking failed") == "This form was not accepted"
