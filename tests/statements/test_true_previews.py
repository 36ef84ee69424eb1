"""A preview says truly what was read, what applying needs, and what it is waiting for."""

from django.db import connection
from django.test.utils import CaptureQueriesContext

from reconcile import conf
from reconcile.models import OperationRecord, Stage
from reconcile.models.proposals import Proposal
from reconcile.models.statements import SavedMapping, Statement
from reconcile.statements import approval, erasure, jobs, service
from reconcile.tabular import Options
from tests.console.reading import text_of
from tests.statements.test_pages import INDEX, upload, url
from tests.statements.test_true_pages import desk  # noqa: F401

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
