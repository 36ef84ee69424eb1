"""A preview says truly what was read, what applying needs, and what it is waiting for."""

import io
import zipfile
from datetime import UTC

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from reconcile import Accepted, conf
from reconcile.core import registry
from reconcile.db import clock as engine_clock
from reconcile.errors import InvalidInput, Refused
from reconcile.models import OperationRecord, Stage
from reconcile.models.cases import Case
from reconcile.models.proposals import Proposal
from reconcile.models.statements import SavedMapping, Statement
from reconcile.statements import approval, daily, days, erasure, jobs, previews, service
from reconcile.statements.finder import Scope
from reconcile.tabular import Options, Unreadable
from reconcile.worker import inline
from tests.accounts import shop as tenants_shop
from tests.accounts.conftest import bank  # noqa: F401
from tests.console.reading import text_of
from tests.statements.shop import command
from tests.statements.test_matching import hear
from tests.statements.test_pages import INDEX, upload, url
from tests.statements.test_true_pages import DAY, desk, rows  # noqa: F401

# ruff: noqa: F811


def listing(desk):
    return text_of(desk.client.get(INDEX))


def test_the_list_makes_no_query_for_a_row(shop, desk, configure):
    configure(STATEMENTS={"QUEUE_ABOVE_BYTES": 10})
    counts = []
    for _ in range(3):
        desk.upload(shop.row(provider_ref="re_1"))
        with CaptureQueriesContext(connection) as queries:
            assert "march.csv Matching" in listing(desk)
        counts.append(len(queries))
    assert counts[1] == counts[2]


def test_a_job_that_ended_without_its_work_is_not_waited_for(shop, desk, configure):
    configure(STATEMENTS={"QUEUE_ABOVE_BYTES": 10})
    statement = desk.upload(shop.row(provider_ref="re_1"))
    OperationRecord.objects.filter(id=jobs.record_of(statement).id).update(status="done")
    assert "The work on this statement has stopped." in desk.read(statement)
    assert "march.csv Stopped" in listing(desk)


def test_rows_that_fit_several_stages_are_not_counted_as_matching_none(shop, desk):
    a, b = shop.refund("a"), shop.refund("b")
    Stage.objects.filter(id__in=[a.id, b.id]).update(provider_ref="shared")
    page = desk.read(desk.upload(shop.row(provider_ref="shared"), shop.row(provider_ref="re_9")))
    assert "In the file 2" in page and "fit several stages" in page
    assert "probably read wrongly" not in page


def test_the_button_follows_the_rules_of_approval(shop, desk, configure):
    statement = desk.upload(shop.row(shop.refund("lost", "drop_reply")))
    assert "Propose to apply" not in desk.read(statement)
    configure(ENVIRONMENT="staging", APPROVALS={"RULES": [{"environment": "*", "approvers": 1}]})
    assert "Propose to apply" in desk.read(statement)
    desk.apply(statement)
    assert Proposal.objects.get().state == "pending"


def test_an_expired_proposal_stands_in_nobodys_way(shop, desk, configure):
    statement = desk.upload(shop.row(shop.refund("lost", "drop_reply")))
    configure(ENVIRONMENT="production")
    assert "waiting for approval" in desk.read(desk.apply(statement))
    shop.clock.sleep(conf.approvals().expires_after + 1)
    page = desk.read(statement)
    assert "waiting for approval" not in page and "Match again" in page
    desk.apply(statement)
    assert [each.state for each in Proposal.objects.order_by("id")] == ["expired", "pending"]


def test_an_expired_withdrawal_is_not_open(shop, desk, configure, operator):
    statement = desk.apply(desk.upload(shop.row(shop.refund("lost", "drop_reply"))))
    configure(ENVIRONMENT="production")
    desk.withdraw(statement)
    assert "to withdraw it is open" in desk.read(statement)
    shop.clock.sleep(conf.approvals().expires_after + 1)
    assert "to withdraw it is open" not in desk.read(statement)
    service.withdraw(operator, Statement.objects.get())
    assert "to withdraw it is open" in desk.read(statement)


def test_an_erased_preview_promises_nothing(shop, desk):
    statement = desk.upload(shop.row(shop.refund("lost", "drop_reply")))
    erasure.erase(Statement.objects.all())
    assert "If you apply it The lines of this statement are no longer kept." in desk.read(statement)


def test_a_reading_that_stopped_does_not_keep_the_last_ones_figures(shop, desk, operator):
    statement = desk.upload(shop.row(shop.refund("a")))
    assert "refunds All 1 1 0" in listing(desk)
    service.match_again(operator, statement, Options(columns={"amount": "status"}))
    assert "Cannot be read refunds All" in listing(desk) and "All 1 1 0" not in listing(desk)


def test_a_file_without_amounts_does_not_tie_out(shop, desk, save):
    stage = shop.refund("a")
    page = text_of(upload(desk.client, save(f"reference,status\n{stage.reference},succeeded\n")))
    assert "In the file 1" in page and "Ties out" not in page


def test_a_preview_names_the_operation_that_it_is_limited_to(shop, desk):
    statement = desk.upload(shop.row(shop.refund("a")), operation=shop.operation.name)
    assert f"The file lists {shop.operation.name}" in desk.read(statement)


def test_later_stages_are_not_promised(shop, desk):
    page = desk.read(desk.upload(shop.row(shop.refund("lost", "drop_reply"))))
    assert "may let a later stage or an undo run" in page


def test_only_a_statement_of_the_same_work_makes_upper_limits(shop, desk, monkeypatch):
    ours, theirs = (shop.row(shop.refund(name, "drop_reply", tenant=name)) for name in ("acme", "globex"))
    statement = desk.upload(ours, tenant="acme")
    shop.clock.sleep(1)
    desk.apply(desk.upload(theirs, tenant="globex"))
    assert "upper limits" not in desk.read(statement)
    monkeypatch.setattr(approval, "AT_ONCE", 0)
    other = desk.upload(ours, tenant="acme")
    page = desk.client.post(url("-apply", other), {"digest": other.digest}, follow=True)
    assert "It is queued to be applied." in text_of(page)
    assert "upper limits" in desk.read(statement)


def test_an_encoding_is_not_listed_as_a_choice_for_the_next_file(shop, desk, operator):
    statement = desk.upload(shop.row(shop.refund("a")))
    service.match_again(operator, statement, Options(encoding="cp1251", timezone="UTC"), save=True)
    assert SavedMapping.objects.get().options == {"timezone": "UTC"}


def test_a_unit_that_is_already_chosen_is_not_offered(shop, desk, operator):
    statement = desk.upload(shop.row(shop.refund("a"), amount="100000"))
    page = desk.read(service.match_again(operator, statement, Options(minor_units=True)))
    assert "100 times ours" in page and "Change the unit" not in page


def test_a_remark_of_several_cells_does_not_hold_only_one(read):
    found = read("reference,status,amount,currency,x,y\nr1,paid,1.00,EUR,,\n,,,,checked,Ann\n")
    assert 'Row 3, which begins "checked", was taken for a remark.' in found.notes


def fetch(shop):
    day = engine_clock.now().astimezone(UTC).date()
    shop.clock.sleep(DAY)
    return daily.fetch("refunds", day)


def test_a_download_that_was_cut_has_no_size_and_is_never_matched(shop, rows, desk, configure, operator):
    rows.append(shop.row(shop.refund("a")))
    configure(STATEMENTS={"MAX_BYTES": 10})
    statement = fetch(shop)
    assert "The file has more than 10 bytes." in desk.read(statement)
    configure(STATEMENTS={})
    with pytest.raises(Refused, match="no longer kept"):
        service.match_again(operator, statement)


def test_a_fetch_that_a_person_overtakes_is_not_unreadable(
    shop, rows, desk, configure, operator, monkeypatch
):
    def overtake(statement_id, _check):
        statement = Statement.objects.get(id=statement_id)
        assert "match it again" not in desk.read(statement)
        service.match_again(operator, statement)

    configure(STATEMENTS={"QUEUE_ABOVE_BYTES": 10})
    monkeypatch.setattr(previews, "match", overtake)
    assert "Waiting for a worker." in desk.read(fetch(shop))
    assert not Case.objects.exists()


def test_an_accepted_payout_that_is_listed_is_not_only_here(shop, desk, save):
    hear(shop.refund("a", "drop_request"), Accepted(provider_ref="po_1"))
    at = [shop.row(hours=hours)[-1] for hours in (-24, 0, 24)]
    path = save(
        "balance_transaction_id,currency,gross,reporting_category,source_id,created_utc\n"
        f"t1,eur,-1.00,fee,x,{at[0]}\nt2,eur,-10.00,payout,po_1,{at[1]}\nt3,eur,-1.00,fee,y,{at[2]}\n"
    )
    found = shop.match(path)
    assert found["verdicts"] == {"bookkeeping": 3}
    assert "no stage makes" not in found["groups"]["only_provider"][1]["finding"]


def test_a_stage_that_is_not_declared_has_not_changed(shop, desk):
    stage = shop.refund("lost", "drop_reply")
    statement = desk.upload(shop.row(stage))
    del registry.handlers[stage.handler]
    assert "or the stage is not declared" in desk.read(statement)
    assert "1, because the stage had changed since the preview or was not" in desk.read(desk.apply(statement))


def test_findings_claim_only_what_was_seen(shop, desk, save):
    a, b, c, d = map(shop.refund, "abcd")
    path = save(
        "reference,provider_ref,status,amount,currency,type\n"
        f",{a.provider_ref},paid,10.00,EUR,\n,{a.provider_ref},paid,-10.00,EUR,\n"
        f"{b.reference},,failed,10.00,EUR,dispute\n"
        f"{c.reference},,paid,2.00,EUR,instalment\n{d.reference},re_8,paid,10.00,EUR,\n"
    )
    found = {row["verdict"]: row["finding"] for group in shop.match(path)["groups"].values() for row in group}
    assert "our reference" not in found["opposite"] and "a refund" in found["which_try"]
    assert "Other files" not in found["instalment"] and "on record" in found["other_id"]


def test_pending_duplicates_get_the_case_that_is_promised(shop, desk):
    stage = shop.refund("lost", "drop_request")
    statement = desk.upload(*(shop.row(stage, provider_ref=name, status="pending") for name in ("x", "y")))
    assert "with a case for each stage" in desk.read(statement)
    desk.apply(statement)
    assert Case.objects.open().filter(reason="duplicate").exists()


def test_a_unit_that_the_header_gives_is_not_offered(shop, desk, save):
    path = save(f"reference,amount_minor,currency\n{shop.refund('a').reference},100000,EUR\n")
    page = text_of(upload(desk.client, path))
    assert "100 times ours" in page and "Change the unit" not in page


def test_a_stage_before_the_given_period_may_be_after_the_first_row(shop):
    shop.refund("lost", "drop_reply")
    start = shop.row(hours=5)[-1]
    said = command("match", shop.file(*shop.edges()), "--provider", "refunds", "--from", start)
    assert "sent before the period that the file covers" in said


def test_an_erased_preview_was_not_matched_again(shop, desk, operator):
    statement = desk.upload(shop.row(shop.refund("a"), amount="1000.00"))
    erasure.erase(Statement.objects.all())
    statement.refresh_from_db()
    with pytest.raises(Refused, match="no longer kept"):
        service.fix(operator, statement, "too_large")


def test_an_expired_proposal_does_not_stop_an_erasure(shop, desk, configure):
    statement = desk.upload(shop.row(shop.refund("lost", "drop_reply")))
    configure(ENVIRONMENT="production")
    desk.apply(statement)
    shop.clock.sleep(conf.approvals().expires_after + 1)
    assert erasure.older_than(engine_clock.now()).exists()


def test_the_list_speaks_only_of_what_is_seen_and_saved(shop, desk, person):
    statement = desk.upload(shop.row(shop.refund("a")))
    assert "columns such as #3 are not saved" in desk.read(statement, "-mapping")
    SavedMapping.objects.create(provider="refunds", options={"encoding": "cp1251", "currency": "CHF"})
    page = listing(desk)
    assert "CHF" in page and "cp1251" not in page and "columns once" not in page
    desk.client.force_login(person("local", "operator", tenants=["acme"]))
    assert "no statements for you to see" in listing(desk)


def test_each_accounts_days_are_its_own(bank, clock, monkeypatch):
    shared = {"one": {"id": "shared"}, "two": {"id": "shared"}}
    payment = tenants_shop.declare(bank.url, shared, statement=lambda *_: "id,status,created\n")
    day = engine_clock.now().astimezone(UTC).date()
    for tenant in ("one", "two", "three", "four"):
        inline.run_due(payment.start("k", tenant=tenant).id)
    with pytest.raises(InvalidInput, match="Tenants have different accounts"):
        Scope("bank").checked()
    Stage.objects.update(state="failed")
    Stage.objects.filter(tenant="four").update(state="unknown")
    clock.sleep(2 * DAY)
    fetched = [daily.fetch("bank", day, account_id=name) for name in ("shared", "three")]
    # An upload gives the tenant a line, though its account is not among those shown.
    about = {"provider": "bank", "tenant": "three", "state": "applied", "created_at": engine_clock.now()}
    Statement.objects.create(summary=fetched[1].summary | {"days": {}}, **about)
    monkeypatch.setattr(days, "MOST_ACCOUNTS", 1)
    lines = days.recent(Statement.objects.all(), [], every_tenant=True)
    assert {line.tenant: line.count(days.RECONCILED) for line in lines} == {"shared": 1, "three": 1}


def archive(members):
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as packed:
        for name, content in members.items():
            packed.writestr(name, content)
    return data.getvalue()


@pytest.mark.parametrize(
    ("content", "options", "cause"),
    [
        (archive({"a.csv": "id\n1\n", "b.png": b"\x89PNG"}), {}, '"b.png" in the archive: The file is a pic'),
        (archive({"mimetype": "spreadsheet"}), {}, "or a workbook of another kind"),
        ("id,status\n\nr1,paid\n", {"header_row": 2}, "Row 2 is empty"),
        ("id,date\nr1,03-04-26\nr2,03-25-26\n", {}, "end with its year. Choose"),
        ("id,date\nr1,03/04/2026\nr2,13/04/2026\n", {"date_order": "ymd"}, "does not fit the date order"),
        ("2026-03-04,r1,5.00\n2026-03-04,7.00,r2\n", {}, "no column is known to hold the amount"),
    ],
    ids=["member", "workbook", "blank row", "year", "order", "no amount"],
)
def test_a_refusal_says_what_is_wrong(read, content, options, cause):
    with pytest.raises(Unreadable, match=cause):
        read(content, **options)


def test_a_date_that_cannot_begin_with_its_year_is_read(read):
    assert read("id,date\nr1,25-03-99\n").column("at") == ["1999-03-25T00:00:00Z"]


def test_a_currency_above_the_header_is_named_by_the_file(read):
    found = read("Currency: EUR\nid,status,amount\nr1,paid,5.00\n")
    assert "Amounts that name no currency were read as EUR." in found.notes


def test_one_batch_does_not_speak_for_every_id(read):
    found = read("id,status\n1234567890123450,paid\n" + "a,paid\n" * 900 + "1234567890123457,paid\n")
    assert "Some long numeric ids end in 0." in found.notes


def test_alike_rows_with_no_id_each_get_a_case_once(shop):
    alike = [shop.row(reference="manual-7", amount=amount) for amount in ("20.00", "20.00", "200.00")]
    for file in (alike[:1], alike, alike[::-1]):
        shop.apply(*file)
    assert list(Case.objects.order_by("id").values_list("amount", flat=True)) == [2000, 2000, 20000]


def test_a_preview_that_leaned_on_a_withdrawn_statement_asks_to_be_matched_again(shop, desk):
    row = shop.row(shop.refund("lost", "drop_reply"))
    first, second = desk.apply(desk.upload(row)), desk.upload(row)
    assert "Applying it would change nothing." in desk.read(second)
    desk.withdraw(first)
    assert "was withdrawn after this one was matched. Match it again." in desk.read(second)


def test_a_second_upload_of_an_applied_file_does_not_make_its_day_differ(shop, desk):
    row = shop.row(shop.refund("lost", "drop_reply"))
    around = [shop.row(hours=hours, status="failed", provider_ref=f"edge{hours}") for hours in (-48, 48)]
    shop.clock.sleep(3 * DAY)
    first, _second = desk.upload(row, *around), desk.upload(row, *around)

    def differing():
        return days.recent(Statement.objects.all(), ["refunds"], True)[0].count(days.DIFFERS)

    assert differing() == 1
    desk.apply(first)
    assert differing() == 0


def test_a_stage_sent_in_the_files_last_minute_is_not_said_to_come_after_it(shop, desk):
    shop.clock.sleep(70 - shop.clock.time() % 60)
    minute = f"{engine_clock.now().astimezone(UTC):%Y-%m-%d %H:%M}"
    shop.refund("lost", "drop_reply")
    page = desk.read(desk.upload(shop.row(provider_ref="re_x", date=minute)))
    assert "so near an end of the file" in page and "sent after the period" not in page


def test_a_date_alone_is_not_shown_as_a_time(shop, desk):
    statement = desk.upload(shop.row(provider_ref="re_x", date="2026-03-01"))
    assert "The day from 2026-03-01" in desk.read(statement)


def test_saved_choices_bear_the_name_of_who_made_them(shop, desk, person):
    statement = desk.upload(shop.row(shop.refund("fine")))
    service.match_again(person("chooser", "operator"), statement, Options(timezone="UTC"), save=True)
    assert SavedMapping.objects.get().saved_by == "chooser"
