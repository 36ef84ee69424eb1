import pytest
from django.urls import reverse
from django.utils import translation

from operations.merchants import Merchant
from operations.providers import mail
from operations.refund import demo
from operations.refund.models import LedgerEntry, Payment
from operations.refund.stages import payments, refund
from reconcile import Done, Rejected
from reconcile.core.states import Source
from reconcile.engine import claims, evidence, results
from reconcile.models.statements import Statement
from reconcile.proposals import closing
from reconcile.retention import erasure
from reconcile.worker import inline, perform
from tests.cases.conftest import person
from tests.console.reading import text_of
from tests.manual import examples
from tests.operations.refunds import approve_redo, asked, look_again, new_payment, totals
from tests.statements.shop import command


@pytest.fixture
def owner(db, client, django_user_model):
    user = django_user_model.objects.create_user("shop-owner")
    Merchant.objects.create(slug="acme", name="Acme").members.add(user)
    client.force_login(user)
    return user


@pytest.fixture
def bank(connect):
    connect(mail)
    return connect(payments, "neither")


@pytest.fixture
def ask(client, owner):
    return lambda payment, amount, key="R-1": client.post(
        reverse("operations:payment", args=[payment.pk]), {"key": key, "amount": amount}
    )


@pytest.mark.parametrize(
    ("currency", "typed", "minor"), [("EUR", "80.10", 8010), ("JPY", "9000", 9000), ("KWD", "8.01", 8010)]
)
def test_a_form_sent_twice_refunds_once_in_minor_units(currency, typed, minor, ask, bank, clock):
    payment = new_payment(10_000, currency)
    for _ in range(2):
        assert ask(payment, typed).status_code == 302
        clock.settle()
    assert ([each["amount"] for each in bank.effects()], totals(payment)) == ([minor], (0, minor))


@pytest.mark.parametrize(
    ("currency", "typed", "message"),
    [
        ("EUR", "100.01", "more than the €100.00 left"),
        ("EUR", "1.005", "2 decimal places"),
        ("JPY", "1.5", "0 decimal places"),
        ("EUR", "-1", "greater than or equal"),
        ("EUR", "1e40", "digits"),
    ],
)
def test_an_amount_that_cannot_be_refunded_starts_nothing(currency, typed, message, ask):
    reply = ask(new_payment(10_000, currency), typed)
    assert (reply.status_code, refund.records().count()) == (400, 0)
    assert message in reply.text


def test_a_refund_in_doubt_is_processing_and_holds_back_the_next(ask, bank, clock):
    payment = new_payment()
    bank.script("drop_reply")
    ask(payment, "10")
    clock.settle()
    page = ask(payment, "20", key="R-2").text
    assert "Refund R-1 is not settled" in page
    assert "Not refunded" not in page
    assert refund.records().count() == 1


def test_a_refund_made_twice_or_for_more_is_a_break_in_the_ledger_and_leaves_less(
    ask, connect, clock, client, configure, tmp_path
):
    def breaks():
        clock.settle(within=600)
        return [sentence.partition(") took ")[2][:6] for check in refund.checks for sentence in check()]

    configure(ENVIRONMENT="staging")
    connect(mail)
    bank, twice, larger = connect(payments), new_payment(name="pi_twice"), new_payment(name="pi_larger")
    for payment in (twice, larger):
        ask(payment, "40", key=payment.provider_ref)
        assert breaks() == []
    first, second = bank.effects()
    bank.plant("refunds", first["ref"], amount=4000, currency="EUR")
    bank.amend(second["id"], amount=9000)
    (tmp_path / "march.csv").write_text(bank.statement())
    command("match", tmp_path / "march.csv", "--provider", "payments", "--apply")

    assert breaks() == ["€40.00", "€50.00"]
    listing = text_of(client.get(reverse("operations:refunds")))
    assert "pi_larger €100.00 €40.00 + €50.00 €0.00 €10.00" in listing
    assert "pi_twice €100.00 €40.00 + €40.00 €0.00 €20.00" in listing
    for payment, left in ((twice, "20"), (larger, "10")):
        refused = text_of(ask(payment, f"{left}.01", key="R-3"))
        assert f"more than the €{left}.00 left" in refused and f"Left €{left}.00" in refused
    direct = refund.start("R-4", asked(larger, 1001), "acme")
    assert (breaks(), direct.states()["hold"], len(bank.effects())) == (["€40.00", "€50.00"], "failed", 3)

    look_again(refund.get("pi_larger", "acme"))
    assert breaks() == ["€40.00", "€50.00"]
    assert "No more can be made until that is settled." in ask(larger, "1", key="R-5").text


def test_another_merchants_payment_is_neither_shown_nor_refunded(ask, client):
    theirs = new_payment(name="pi_theirs", tenant="globex")
    assert ask(theirs, "1").status_code == 404
    assert "pi_theirs" not in client.get(reverse("operations:refunds")).text


def test_the_manuals_example_refunds(bank, clock):
    (example,) = examples("refunds.md")
    exec(example, {})
    clock.settle()
    assert totals(Payment.objects.get()) == (0, 2500)


@pytest.mark.parametrize("phone", [False, True])
@pytest.mark.long
def test_a_merchant_refunds_in_a_browser(phone, browser, owner, bank, tmp_path):
    demo.seed(bank, None, "acme")
    page = browser.open(owner, phone=phone)
    page.goto(reverse("operations:refunds"))
    browser.check(page)
    page.screenshot(path=tmp_path / "list.png", full_page=True)
    page.get_by_role("link", name="pi_demo_lamp").click()
    page.get_by_label("Amount in KWD").fill("1.250")
    page.get_by_role("button", name="Refund").click()
    page.get_by_text("Processing").wait_for()
    inline.run_due(refund.records().latest("id").id)
    page.reload()
    browser.check(page)
    page.screenshot(path=tmp_path / "payment.png", full_page=True)
    assert totals(Payment.objects.get(provider_ref="pi_demo_lamp")) == (0, 14_000)


def test_a_refund_that_was_erased_is_not_said_never_to_have_been_made(ask, bank, client, clock):
    payment = new_payment(10_000)
    ask(payment, "10")
    clock.settle()
    erasure.erase(erasure.finished(), [refund.records().get().id])
    page = text_of(client.get(reverse("operations:payment", args=[payment.pk])))
    assert "Refunded €10.00" in page and "no refunds to show" not in page


def test_a_total_that_counts_a_refund_in_doubt_says_so(ask, bank, client, clock):
    payment = new_payment(10_000)
    ask(payment, "10")
    clock.settle()
    path, doubt = reverse("operations:payment", args=[payment.pk]), "These totals count R-1 as refunded, but"
    assert doubt not in text_of(client.get(path))
    pay = refund.records().get().stages.get(name="pay")
    evidence.take(evidence.Report(pay.id, Rejected("No."), Source.STATEMENT))
    assert doubt in text_of(client.get(path))


def test_a_refund_that_a_statement_shows_as_smaller_is_questioned(
    ask, bank, client, clock, configure, tmp_path
):
    configure(ENVIRONMENT="staging")
    ask(payment := new_payment(10_000), "10")
    clock.settle()
    (path := tmp_path / "march.csv").write_text(bank.statement().replace("10.00", "4.00"))
    command("match", path, "--provider", "payments", "--apply")
    assert "These totals count R-1" in text_of(client.get(reverse("operations:payment", args=[payment.pk])))


def test_a_refund_is_questioned_while_a_second_statement_says_that_it_failed(
    ask, bank, client, clock, configure, tmp_path
):
    configure(ENVIRONMENT="staging")
    ask(payment := new_payment(10_000), "10")
    clock.settle()
    bank.set_status(bank.effects()[0]["id"], "failed")
    (path := tmp_path / "march.csv").write_text(bank.statement())
    command("match", path, "--provider", "payments", "--apply")
    bank.plant("refunds", "stray", amount=100, currency="EUR", status="delivered")
    path.write_text(bank.statement())
    command("match", path, "--provider", "payments", "--apply")
    command("withdraw", Statement.objects.earliest("id").id)
    clock.settle()
    assert refund.records().get().stages.get(name="pay").state == "done"
    assert "These totals count R-1" in text_of(client.get(reverse("operations:payment", args=[payment.pk])))


def test_a_reversed_refund_that_is_being_redone_is_not_said_to_count_as_refunded(ask, connect, client, clock):
    connect(mail)
    bank, payment = connect(payments, "looks_up"), new_payment(10_000)
    ask(payment, "10")
    clock.settle()
    bank.set_status(bank.effects()[0]["id"], "failed")
    look_again(record := refund.records().get())
    clock.settle()
    bank.script("rate_limit", retry_after="120")
    approve_redo(record)
    clock.settle(within=60)
    assert totals(payment) == (1000, 0)
    page = text_of(client.get(reverse("operations:payment", args=[payment.pk])))
    assert "Refunded €0.00 On hold €10.00" in page and "These totals count" not in page


def test_the_ledgers_accounts_are_named_in_the_readers_language():
    with translation.override("zh-hans"):
        assert list(map(str, LedgerEntry.Account.labels)) == ["退款", "服务商"]


@pytest.mark.parametrize(("kind", "fault"), [("looks_up", "drop_request"), ("neither", "drop_reply")])
def test_a_refund_that_nobody_follows_up_is_not_processing(kind, fault, ask, connect, client, clock):
    connect(payments, kind).script(fault)
    ask(payment := new_payment(), "10")
    clock.settle(within=600)
    assert "R-1 Processing" in text_of(client.get(reverse("operations:payment", args=[payment.pk])))
    closing.close_cases(person("operator", "operator"), refund.records().get().cases.all(), "Left.")
    page = text_of(ask(payment, "20", key="R-2"))
    assert f"R-1 Not {'refunded' if kind == 'looks_up' else 'confirmed'}" in page and "rocessing" not in page


def test_a_refund_that_turned_up_after_its_room_was_taken_counts_in_the_totals(ask, bank, client, clock):
    payment = new_payment(10_000)
    bank.script("reject")
    for amount, key in (("60", "R-1"), ("50", "R-2")):
        ask(payment, amount, key)
        clock.settle()
    pay = refund.get("R-1", "acme").stages.get(name="pay")
    effect = bank.plant("refunds", pay.reference, amount=6000, currency="EUR")
    evidence.take(evidence.Report(pay.id, Done(provider_ref=effect["id"]), Source.STATEMENT))
    clock.settle(within=10)
    assert "pi_1 €100.00 €110.00 €0.00 €0.00" in text_of(client.get(reverse("operations:refunds")))
    page = text_of(ask(payment, "1", key="R-3"))
    assert "Refunded €110.00 On hold €0.00 Left €0.00" in page and "more than the €0.00 left" in page


def test_a_refund_that_is_made_but_not_yet_posted_counts_as_refunded(ask, bank, client):
    payment = new_payment(10_000, "EUR")
    ask(payment, "25.00")
    for name in ("hold", "pay"):
        results.report(perform.perform(claims.claim_stage(refund.records().get().stages.get(name=name).id)))
    assert (len(bank.effects()), LedgerEntry.objects.count()) == (1, 0)
    page = text_of(client.get(reverse("operations:payment", args=[payment.pk])))
    assert "Refunded €25.00 On hold €0.00 Left €75.00" in page
    assert "€100.00 €25.00 €0.00 €75.00" in text_of(client.get(reverse("operations:refunds")))
