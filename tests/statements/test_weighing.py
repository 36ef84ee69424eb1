"""A file is weaker evidence than the provider's own answer, and a row must be of the stage's own kind."""

import pytest

from reconcile.core.states import Source
from reconcile.engine import evidence
from reconcile.models.cases import Case
from reconcile.models.statements import SavedMapping, Statement
from reconcile.outcomes import Accepted, Done
from reconcile.proposals import closing
from reconcile.statements import service
from reconcile.statements.finder import Scope
from reconcile.tabular import Options
from tests.statements.shop import command, open_cases

STRIPE = "balance_transaction_id,currency,gross,reporting_category,source_id,payment_metadata[ref]"
OLD_STRIPE = "id,Type,Source,Amount,Currency,Available On (UTC)"
PAYPAL = "Date,Time,TimeZone,Status,Currency,Type,Gross,Transaction ID,Invoice Number"
ADYEN = (
    "Psp Reference,Merchant Reference,Type,Modification Reference,Gross Currency,"
    "Gross Debit (GC),Gross Credit (GC)"
)
BANK = "transaction id,amount,currency,description"
PAID = "2026-03-04,10:00:00,UTC,Completed,EUR"


def file_of(shop, stage, header, *rows):
    own = shop.row(stage)[1]
    lines = [row.format(id=own, ref=stage.reference, REF=stage.reference.upper()) for row in rows]
    return shop.save("\n".join([header, *lines]))


def upload(user, path, provider="refunds"):
    return service.receive(user, path.name, [path.read_bytes()], Scope(provider))


@pytest.mark.parametrize(
    ("fault", "header", "rows", "verdicts", "state"),
    [
        (
            None,
            STRIPE + ",customer_facing_amount,customer_facing_currency",
            ["t,usd,10.90,charge,{id},{ref},10.00,eur"],
            {"agreed": 1},
            "done",
        ),
        (
            None,
            STRIPE + ",customer_facing_amount,customer_facing_currency",
            ["t,usd,10.00,charge,{id},{ref},9.00,eur"],
            {"amount": 1},
            "done",
        ),
        (None, OLD_STRIPE, ["t,refund,{id},-10.00,eur,2026-03-04"], {"gives_back": 1}, "done"),
        (None, OLD_STRIPE, ["t,adjustment,{id},-10.00,eur,2026-03-04"], {"gives_back": 1}, "done"),
        (
            None,
            "id,type,amount,currency",
            ["{id},charge,10.00,EUR", "{id},refund,10.00,EUR", "{id},fee,0.30,EUR"],
            {"agreed": 1, "gives_back": 1, "bookkeeping": 1},
            "done",
        ),
        ("drop_reply", PAYPAL, [PAID + ",Mass Pay Reversal,10.00,X1,{ref}"], {"whose_refund": 1}, "unknown"),
        (
            None,
            PAYPAL,
            [PAID + ",Website Payment,10.00,{id},{ref}", PAID + ",Payment Reversal,10.00,X1,{ref}"],
            {"agreed": 1, "refund_of": 1},
            "done",
        ),
        ("drop_reply", PAYPAL, [PAID + ",Payment Release,10.00,X1,{ref}"], {"bookkeeping": 1}, "unknown"),
        (
            None,
            ADYEN,
            ["{id},{ref},Settled,M1,EUR,,6.00", "{id},{ref},Settled,M2,EUR,,4.00"],
            {"agreed": 2},
            "done",
        ),
        (
            "drop_reply",
            ADYEN,
            ["{id},{ref},Settled,M1,EUR,,6.00", "{id},{ref},Settled,M2,EUR,,4.00"],
            {"happened": 1, "part": 1},
            "done",
        ),
        (
            None,
            ADYEN,
            ["{id},{ref},Settled,M1,EUR,,6.00", "{id},{ref},Settled,M2,EUR,,5.00"],
            {"amount": 1, "part": 1},
            "done",
        ),
        (
            None,
            ADYEN,
            ["{id},{ref},Settled,M1,EUR,,10.00", "{id},{ref},Settled,M2,EUR,,10.00"],
            {"repeated": 2},
            "done",
        ),
        (
            None,
            ADYEN,
            ["{id},{ref},SettledInstallment,M1,EUR,,2.50"] * 2,
            {"instalment": 1, "part": 1},
            "done",
        ),
        (
            None,
            STRIPE,
            ["t,eur,10.00,charge,{id},{ref}", "u,eur,3.00,charge,ch_2,{ref}"],
            {"duplicate": 2},
            "done",
        ),
        ("drop_reply", BANK, ["B1,-10.00,EUR,SEPA EREF+{REF}SVWZ+Order 7"], {"happened": 1}, "done"),
        (None, BANK, ["B1,-10.00,EUR,Thanks for order {ref}."], {"agreed": 1}, "done"),
        (None, BANK, ["B1,-10.00,EUR,Paid/{id}/today"], {"agreed": 1}, "done"),
        (None, BANK, ["B1,-7.00,EUR,Paid/{id}/today"], {"unrecorded": 1}, "done"),
        (None, BANK, ["B1,-10.00,EUR,{ref}", "B2,-10.00,EUR,{ref}"], {"repeated": 2}, "done"),
        (
            "drop_reply",
            BANK + ",status",
            ["B1,10.00,EUR,In place of {ref},failed"],
            {"which_try": 1},
            "unknown",
        ),
    ],
)
def test_a_row_counts_for_what_it_is(shop, sell, fault, header, rows, verdicts, state):
    sell()
    stage = shop.refund("a", fault)
    assert shop.match(file_of(shop, stage, header, *rows), "--apply")["verdicts"] == verdicts
    assert shop.stage("a").state == state


def test_a_reference_is_found_across_a_line_break_and_two_in_one_row_settle_neither(shop):
    one, two, three = (shop.refund(key, "drop_reply").reference for key in "abc")
    rows = f'B1,-10.00,EUR,"Ref {one[:9]}\n{one[9:]} end"\nB2,-20.00,EUR,{two} {three}'
    assert shop.match(shop.save(f"{BANK}\n{rows}"), "--apply")["verdicts"] == {"happened": 1, "several": 1}
    assert [shop.stage(key).state for key in "abc"] == ["done", "unknown", "unknown"]


@pytest.mark.parametrize("cells", [{"amount": "11.00"}, {"currency": "USD"}])
def test_other_money_opens_a_finding_and_keeps_the_state_even_if_the_answer_came_after_the_preview(
    shop, operator, client, cells
):
    done, late = shop.refund("done"), shop.refund("late", "drop_reply")
    statement = upload(operator, shop.file(shop.row(done, **cells), shop.row(late, **cells)))
    evidence.take(evidence.Report(late.id, Done(provider_ref=shop.row(late)[1]), Source.WEBHOOK))
    service.apply(operator, statement, statement.digest)
    assert [shop.stage(key).state for key in ("done", "late")] == ["done", "done"]
    assert open_cases() == [("done", "differs"), ("late", "differs")]
    client.force_login(operator)
    page = client.get(f"/ops/queue/{Case.objects.get(operation=done.operation).id}/").text
    assert done.reference in page and "<dt>Date</dt>" in page and "Expected" in page and "verdict" not in page


def test_a_ledger_row_shows_only_that_the_provider_has_it_and_a_lookup_decides(shop, sell):
    sell("looks_up", stages=("pay", "ship"), lookup_after=[1e6], settles_within=1e7)
    stage = shop.refund("a", "drop_reply")
    shop.account.set_status(shop.row(stage)[1], "accepted")
    path = file_of(shop, stage, STRIPE, "t,eur,10.00,charge,{id},{ref}")
    assert shop.match(path, "--apply")["verdicts"] == {"taken": 1}
    shop.clock.settle(within=60)
    assert shop.operation.get("a").states() == {"pay": "accepted", "ship": "waiting"}
    assert shop.stage("a").evidence.latest("id").source == "lookup"


def test_a_ledger_row_does_not_finish_what_the_provider_has_only_accepted(shop, sell):
    sell(lookup_after=[1e6])
    stage = shop.refund("a", "drop_reply")
    evidence.take(evidence.Report(stage.id, Accepted(provider_ref=shop.row(stage)[1]), Source.WEBHOOK))
    shop.match(file_of(shop, stage, STRIPE, "t,eur,10.00,charge,{id},{ref}"), "--apply")
    assert shop.stage("a").state == "accepted"


@pytest.mark.parametrize(("declared", "others"), [({"direction": "out"}, 0), ({"refund": True}, 0), ({}, 3)])
def test_a_row_that_goes_the_wrong_way_settles_nothing(shop, sell, declared, others):
    apply = sell(stage=declared)
    rows = [shop.row(shop.refund(n), amount="-10.00") for n in range(others)]
    lost = [shop.row(shop.refund(key, "drop_reply"), amount=f"{key}10.00") for key in "+-"]
    apply(*rows, *lost)
    assert [shop.stage(key).state for key in "+-"] == ["unknown", "done"]


def test_a_row_has_one_case_however_it_was_read_and_for_whichever_tenant(shop, operator):
    stage = shop.refund("a", tenant="acme")
    path = shop.file(
        shop.row(provider_ref="re_x", amount="2599"), shop.row(stage, status="odd", amount="900")
    )
    shop.match(path, "--apply")
    shop.match(path, "--apply", "--minor-units", "--status", "odd=done", "--tenant", "acme")
    found = Case.objects.order_by("id").values_list("details__verdict", "amount")
    assert list(found) == [("unrecorded", 2599), ("amount", 900)]
    closing.close_cases(operator, Case.objects.all(), "Seen.")
    assert shop.match(path, "--apply", "--status", "odd=done")["applied"]["state"] == "nothing_new"


def test_rows_that_only_look_alike_have_a_case_each(shop):
    stages = [shop.refund(tenant, tenant=tenant) for tenant in ("acme", "zenith")]
    for stage in stages:
        shop.match(shop.file(shop.row(provider_ref="1001")), "--apply", "--tenant", stage.tenant)
    refunds = (
        "id,type,amount,currency,date\nch_1,refund,-4.00,EUR,2026-03-04\nch_1,refund,-4.00,EUR,2026-03-05"
    )
    shop.match(shop.save(refunds), "--apply")
    assert Case.objects.count() == 4


@pytest.mark.parametrize(
    ("cells", "options", "code"),
    [
        ({"amount": "1000.00"}, {}, "too_large"),
        ({"amount": "10"}, {"minor_units": True}, "too_small"),
        ({"amount": "-10.00"}, {"reverse_signs": True}, "signs"),
        ({"currency": ""}, {"currency": "USD"}, "currency"),
        ({"status": "closed"}, {"statuses": {"closed": "failed"}}, "status"),
        ({"provider_ref": "line-1"}, {}, "other_ids"),
        ({"provider_ref": ""}, {"columns": {"reference": "status", "status": ""}}, "few_match"),
    ],
)
def test_a_misreading_is_said_first_and_its_fix_puts_it_right(shop, operator, client, cells, options, code):
    rows = [shop.row(shop.refund(key), **cells) for key in "ab"]
    rows += [shop.row(provider_ref="re_x", amount="3.00", status="failed")] * (code == "signs")
    statement = service.match_again(operator, upload(operator, shop.file(*rows)), Options(**options))
    assert [warning["code"] for warning in statement.summary["warnings"]] == [code]
    client.force_login(operator)
    page = client.get(f"/ops/statements/{statement.id}/").text
    assert page.index("probably read wrongly") < page.index("Totals") and "Ties out" not in page
    client.post(f"/ops/statements/{statement.id}/match/", {"fix": code})
    statement.refresh_from_db()
    assert (statement.summary["warnings"], statement.summary["verdicts"]["agreed"]) == ([], 2)


def test_another_providers_file_is_noticed_and_can_be_matched_with_that_provider(shop, sell, operator):
    sell(name="mailer")
    path = shop.file(shop.row(shop.refund("a")))
    said = command("match", path, "--provider", "refunds")
    assert (
        said.startswith("Warning: Rows that match our stages: 0 of 1.") and "Use --provider mailer." in said
    )
    fixed = service.fix(operator, upload(operator, path), "few_match")
    assert (fixed.provider, fixed.summary["verdicts"]) == ("mailer", {"agreed": 1})


def test_whole_numbers_are_settled_by_the_amounts_on_record(shop):
    result = shop.match(shop.file(shop.row(shop.refund("a"), amount="1000")))
    assert (result["verdicts"], result["warnings"]) == ({"agreed": 1}, [])
    assert "read as minor units" in " ".join(result["notes"])


def test_cents_are_noticed_though_one_amount_really_differs(shop):
    rows = [shop.row(shop.refund(key), amount=amount) for key, amount in (("a", "1000"), ("b", "1100"))]
    assert [warning["fix"] for warning in shop.match(shop.file(*rows))["warnings"]] == [{"minor_units": True}]


def test_the_form_overrules_saved_choices_which_are_saved_on_applying_and_can_be_deleted(
    shop, operator, client
):
    client.force_login(operator)

    def choose(provider_ref, **ticks):
        statement = upload(operator, shop.file(shop.row(provider_ref=provider_ref, amount="1250")))
        columns = {f"column_{name}": label for name, label in statement.header["columns"].items()}
        client.post(f"/ops/statements/{statement.id}/mapping/", columns | ticks)
        return Statement.objects.get(id=statement.id)

    first = choose("re_1", minor_units="on", save="on")
    assert (first.summary["totals"]["EUR"]["file"], SavedMapping.objects.count()) == (1250, 0)
    service.apply(operator, first, first.digest)
    assert "Amounts are in minor units" in client.get("/ops/statements/").text
    assert choose("re_2").summary["totals"]["EUR"]["file"] == 125_000
    client.post(f"/ops/statements/mappings/{SavedMapping.objects.get().id}/delete/")
    assert not SavedMapping.objects.exists()


def test_an_unknown_stage_outside_the_period_is_named_with_the_reason(shop):
    shop.refund("R-103", "drop_request")
    for hours, why in (
        (0, "may have happened so near an end"),
        (5, "was sent before"),
        (-5, "was sent after"),
    ):
        path = shop.file(*(shop.row(provider_ref=f"re_{n}", hours=hours + n / 2) for n in (-1, 1)))
        assert f"refunds R-103/notify: It {why}" in command("match", path, "--provider", "refunds")
    assert shop.match(shop.file(*shop.edges()))["not_expected"]["count"] == 0
