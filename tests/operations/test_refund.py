import pytest
from django.core.management import CommandError, call_command
from django.db import IntegrityError, transaction

from operations.providers import mail
from operations.refund import demo
from operations.refund.models import LedgerEntry, Payment, Refund
from operations.refund.stages import payments, refund
from reconcile import Done, Rejected, SubjectInDoubt
from reconcile.access import roles
from reconcile.cases import teams
from reconcile.engine import cancel, claims, evidence, results
from reconcile.engine.evidence import Report
from reconcile.models.cases import Case
from reconcile.retention import people
from reconcile.worker import perform
from tests.operations.refunds import approve_redo, asked, look_again, new_payment, totals
from tests.support import KINDS, stage_of


@pytest.fixture
def post(connect):
    return connect(mail)


@pytest.fixture
def bank(connect, post):
    return connect(payments, "looks_up")


@pytest.fixture
def payment(db):
    return new_payment(10_000)


@pytest.fixture
def run(clock, payment):
    def run(key, amount):
        record = refund.start(key, asked(payment, amount), "acme")
        clock.settle(within=600)
        return record

    return run


def breaks():
    return [sentence for check in refund.checks for sentence in check()]


def step(record, name):
    results.report(perform.perform(claims.claim_stage(stage_of(record, name).id)))


@pytest.mark.parametrize(("currency", "told"), [("EUR", "€12.50"), ("JPY", "¥1,250"), ("KWD", "KWD1.250")])
def test_rev_2_a_refund_is_held_made_posted_and_told(currency, told, bank, post, clock):
    payment = new_payment(5000, currency)
    record = refund.start("r", asked(payment, 1250), "acme")
    step(record, "hold")
    assert totals(payment) == (1250, 0)
    clock.settle()
    assert set(record.states().values()) == {"done"}
    (effect,) = bank.effects()
    assert (effect["amount"], effect["currency"], totals(payment)) == (1250, currency, (0, 1250))
    assert {(each.currency, each.provider_ref) for each in LedgerEntry.objects.all()} == {
        (currency, effect["id"])
    }
    assert [told in each["body"]["text"] for each in post.effects()] == [True]
    assert breaks() == []


def test_rev_2_two_refunds_cannot_together_exceed_the_payment(bank, payment, clock):
    first, second = (refund.start(key, asked(payment, 6000), "acme") for key in "ab")
    clock.settle()
    assert first.states()["pay"] == "done"
    hold = stage_of(second, "hold")
    assert (hold.state, hold.concern) == ("failed", "rejected")
    assert "€60.00 is more than the €40.00 left" in hold.last_error
    assert (len(bank.effects()), totals(payment)) == (1, (0, 6000))


@pytest.mark.parametrize("change", [{"held": 4001}, {"settled": 10_001}, {"captured": 5999}, {"held": -1}])
def test_rev_2_the_database_itself_refuses_more_than_was_captured(change, bank, run):
    run("r", 6000)
    with pytest.raises(IntegrityError), transaction.atomic():
        Payment.objects.update(**change)


def test_saving_a_stale_payment_does_not_put_back_its_totals(bank, run, payment):
    run("r", 6000)
    payment.email = "new@example.com"
    payment.save()
    assert totals(payment) == (0, 6000)


@pytest.mark.parametrize(
    ("change", "tenant", "reason"),
    [
        ({"payment": "pi_other"}, "acme", "no payment of that id"),
        ({}, "globex", "no payment of that id"),
        ({"currency": "JPY"}, "acme", "payment is in EUR"),
        ({"amount": 0}, "acme", "positive"),
        ({"amount": -500}, "acme", "positive"),
    ],
)
def test_input_that_does_not_fit_the_payment_sends_nothing(change, tenant, reason, bank, payment, clock):
    record = refund.start("r", {**asked(payment, 500), **change}, tenant)
    clock.settle()
    assert reason in stage_of(record, "hold").last_error
    assert (bank.requests(), totals(payment)) == ([], (0, 0))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("fault", ["drop_reply", "drop_request"])
def test_rev_2_only_proven_non_effect_releases_the_hold(kind, fault, connect, post, run, payment):
    bank = connect(payments, kind)
    bank.script(fault)
    state = run("r", 6000).states()["pay"]
    if kind == "neither":
        assert (state, totals(payment), post.effects()) == ("unknown", (6000, 0), [])
    elif (kind, fault) == ("looks_up", "drop_request"):
        assert (state, totals(payment), bank.effects()) == ("missing", (0, 0), [])
    else:
        assert (state, totals(payment), len(bank.effects())) == ("done", (0, 6000), 1)
    assert breaks() == []


def test_new_work_on_a_payment_in_doubt_is_refused_with_a_pointer(connect, post, run):
    connect(payments, "neither").script("drop_reply")
    record = run("first", 100)
    with pytest.raises(SubjectInDoubt, match="'first'") as refusal:
        run("second", 100)
    assert refusal.value.operation_id == record.id
    assert refund.start("other", asked(new_payment(name="pi_2"), 100), "acme").created


def test_a_refusal_releases_the_hold_and_tells_nobody(bank, post, run, payment):
    bank.script("reject")
    assert run("r", 10_000).states()["pay"] == "failed"
    assert (totals(payment), post.effects()) == ((0, 0), [])
    assert run("again", 10_000).states()["pay"] == "done"


@pytest.mark.parametrize("moment", ["before", "during", "after"])
def test_cancelling_around_the_hold_leaves_nothing_held(moment, bank, payment, clock):
    record = refund.start("r", asked(payment, 500), "acme")
    job = None if moment == "before" else claims.claim_stage(stage_of(record, "hold").id)
    if moment == "after":
        results.report(perform.perform(job))
    cancel.cancel([record.id])
    if moment == "during":
        results.report(perform.perform(job))
    clock.settle()
    assert (totals(payment), bank.requests(), breaks()) == ((0, 0), [], [])


def test_a_refund_that_fails_later_is_reversed_and_its_redo_is_posted_anew(bank, post, run, payment, clock):
    record = run("r", 6000)
    bank.set_status(bank.effects()[0]["id"], "failed")
    look_again(record)
    clock.settle()
    assert (stage_of(record, "pay").concern, totals(payment)) == ("reversed", (0, 0))
    approve_redo(record)
    clock.settle()
    debits = LedgerEntry.objects.filter(account="refunds").order_by("id")
    first, second = (each["id"] for each in bank.effects())
    assert list(debits.values_list("amount", "reversal", "provider_ref")) == [
        (6000, False, first),
        (-6000, True, first),
        (6000, False, second),
    ]
    assert (totals(payment), len(post.effects()), breaks()) == ((0, 6000), 1, [])


@pytest.mark.parametrize("name", ["post", "notify"])
def test_a_reversal_just_after_a_later_stage_was_claimed_stops_it(name, bank, post, payment, clock):
    record = refund.start("r", asked(payment, 500), "acme")
    for earlier in ["hold", "pay", "post"][: 2 if name == "post" else 3]:
        step(record, earlier)
    job = claims.claim_stage(stage_of(record, name).id)
    bank.set_status(bank.effects()[0]["id"], "failed")
    evidence.take(Report(stage_of(record, "pay").id, Rejected("It failed."), "webhook"))
    results.report(perform.perform(job))
    clock.settle()
    assert (record.states()[name], totals(payment), post.effects()) == ("waiting", (0, 0), [])


@pytest.mark.parametrize(
    ("status", "state", "postings"), [("failed", "failed", [6000, -6000]), ("delivered", "done", [6000])]
)
def test_a_disputed_refund_stays_posted_until_a_lookup_settles_it(
    status, state, postings, bank, post, run, payment, clock
):
    record = run("r", 6000)
    bank.set_status(bank.effects()[0]["id"], status)
    evidence.take(Report(stage_of(record, "pay").id, Rejected("It failed."), "webhook"))
    assert (record.states()["pay"], totals(payment), breaks()) == ("unknown", (0, 6000), [])
    with pytest.raises(SubjectInDoubt):
        run("other", 100)
    clock.settle()
    debits = LedgerEntry.objects.filter(account="refunds").order_by("id")
    assert (record.states()["pay"], list(debits.values_list("amount", flat=True))) == (state, postings)
    assert (totals(payment), len(post.effects()), breaks()) == ((0, sum(postings)), 1, [])


def test_a_redo_takes_its_hold_again_before_it_is_sent(bank, run, payment, clock):
    bank.script("drop_request")
    record = run("r", 6000)
    approve_redo(record)
    step(record, "pay")  # The last lookup.
    assert totals(payment) == (0, 0)
    job = claims.claim_stage(stage_of(record, "pay").id)
    assert (totals(payment), bank.effects()) == ((6000, 0), [])
    results.report(perform.perform(job))
    clock.settle()
    assert (totals(payment), len(bank.effects())) == ((0, 6000), 1)


def test_a_redo_is_not_sent_once_its_room_is_taken(bank, run, payment, clock):
    bank.script("reject")
    record = run("r", 6000)
    run("other", 5000)
    approve_redo(record)
    clock.settle()
    assert "no longer has room" in stage_of(record, "pay").last_error
    assert ([each["amount"] for each in bank.effects()], totals(payment), breaks()) == ([5000], (0, 5000), [])


def test_a_mismatch_keeps_its_hold_even_when_its_redo_is_refused(bank, run, payment, clock):
    record = run("r", 6000)
    bank.amend(bank.effects()[0]["id"], amount=5999)
    look_again(record)
    clock.settle()
    assert (stage_of(record, "pay").concern, totals(payment)) == ("mismatch", (6000, 0))
    bank.script("reject")
    approve_redo(record)
    clock.settle()
    assert stage_of(record, "pay").evidence.filter(source="reply", kind="rejected").exists()
    assert (stage_of(record, "pay").concern, totals(payment), breaks()) == ("mismatch", (6000, 0), [])


def turn_up_late(bank, record, amount):
    stage = stage_of(record, "pay")
    effect = bank.plant("refunds", stage.reference, amount=amount, currency="EUR")
    evidence.take(Report(stage.id, Done(provider_ref=effect["id"]), "statement"))


def test_late_evidence_settles_a_refund_that_had_failed(bank, post, run, payment, clock):
    bank.script("reject")
    record = run("r", 6000)
    turn_up_late(bank, record, 6000)
    assert totals(payment) == (6000, 0)
    clock.settle()
    assert (totals(payment), len(post.effects()), breaks()) == ((0, 6000), 1, [])


def test_a_late_refund_with_no_room_calls_a_person_and_stops_all_others(bank, run, payment, clock):
    bank.script("reject")
    late = run("late", 6000)
    run("other", 5000)
    waiting = refund.start("waiting", asked(payment, 100), "acme")
    step(waiting, "hold")
    turn_up_late(bank, late, 6000)
    newer = run("newer", 100)
    assert "the books cannot take it" in stage_of(late, "post").last_error
    assert stage_of(late, "post").concern == "rejected"
    assert f"operation {late.id}" in stage_of(waiting, "pay").last_error
    assert f"operation {late.id}" in stage_of(newer, "hold").last_error
    assert (len(bank.effects()), totals(payment)) == (2, (0, 5000))
    assert breaks() == [
        f"The refund of €60.00 on payment pi_1 (operation {late.id}) is released in the books, "
        "and done at the provider."
    ]


@pytest.mark.parametrize("made", [True, False])
def test_an_adopted_refund_is_held_while_in_doubt_and_never_sent(made, bank, payment, clock):
    if made:
        bank.plant("refunds", "old-1", amount=6000, currency="EUR")
    record = refund.adopt("r", asked(payment, 6000), {"pay": "old-1"}, "acme")
    assert totals(payment) == (6000, 0)
    clock.settle()
    assert (totals(payment), len(bank.effects())) == ((6000 * made, 0), made)
    if made:
        approve_redo(record, "post")
        clock.settle()
        assert totals(payment) == (0, 6000)
    assert breaks() == []


def test_each_sample_can_be_refunded(bank, clock):
    records = [refund.start(index, sample) for index, sample in enumerate(refund.samples())]
    clock.settle()
    assert [record.states()["notify"] for record in records] == ["done"] * 3


def test_the_demo_runs_each_refund_against_its_fault(connect, post, clock):
    bank = connect(payments, "neither")
    for _ in range(2):
        demo.seed(bank, post, "acme")
    clock.settle()
    states = {record.key: record.states()["pay"] for record in refund.records().order_by("id")}
    assert list(states.values()) == ["done", "unknown", "unknown", "done", "failed", "done", "waiting"]
    assert [each["status"] for each in bank.effects()] == ["delivered"] * 3 + ["failed"]
    assert (Refund.objects.filter(status="held").count(), breaks()) == (2, [])


def test_a_refund_pending_for_ever_is_polled_then_goes_to_an_owner(
    connect, post, run, payment, clock, django_user_model
):
    on_call = django_user_model.objects.create_user("on-call")
    roles.give(on_call, "on-call")
    teams.set_up("payments", on_call=on_call, members=[on_call])
    bank = connect(payments, "both", account={"deliver_after": None})
    record = run("r", 6000)
    case = Case.objects.open().get()
    assert (case.reason, case.owner, totals(payment)) == ("overdue", on_call, (6000, 0))
    assert stage_of(record, "pay").evidence.filter(source="lookup", at__lte=case.opened_at).count() == 3
    bank.set_status(bank.effects()[0]["id"], "delivered")
    clock.settle()
    assert (totals(payment), Case.objects.open().count(), len(post.effects())) == ((0, 6000), 0, 1)
    assert [each["method"] for each in bank.requests()].count("POST") == 1


def stray_entry(account, amount):
    entry = LedgerEntry(
        refund=Refund.objects.get(), posting=9, account=account, amount=amount, currency="EUR"
    )
    LedgerEntry.objects.bulk_create([entry])


BREAKS = {
    "shows €0.01 held, and its refunds come to €0.00": lambda bank: Payment.objects.update(held=1),
    "shows €0.00 settled": lambda bank: Payment.objects.update(settled=0),
    "sums to €60.00, not zero": lambda bank: stray_entry("provider", 6000),
    "is settled, and the ledger has €0.00": lambda bank: stray_entry("refunds", -6000),
    "is released in the books, and done at": lambda bank: Refund.objects.update(status="released"),
    "is not in the books": lambda bank: Refund.objects.update(operation_id=0),
    "has no refund that stands": lambda bank: bank.set_status(bank.effects()[0]["id"], "failed"),
    "of €600.00.": lambda bank: bank.amend(bank.effects()[0]["id"], amount=60_000),
    "€60.00 and refund": lambda bank: bank.plant(
        "refunds", bank.effects()[0]["ref"], amount=6000, currency="EUR"
    ),
    "could not be compared with the provider (HTTPStatusError 500)": lambda bank: bank.script(
        "fail", on="lookup"
    ),
}


@pytest.mark.parametrize("sentence", BREAKS)
def test_rev_2_the_ledger_check_names_each_kind_of_break(sentence, bank, run, capsys):
    run("r", 6000)
    call_command("check_refunds")
    BREAKS[sentence](bank)
    with pytest.raises(CommandError, match="break"):
        call_command("check_refunds")
    assert sentence in capsys.readouterr().out
    assert [each["method"] for each in bank.requests()].count("POST") == 1


@pytest.mark.parametrize("change", [lambda rows: rows.update(amount=1), lambda rows: rows.delete()])
def test_rev_2_the_database_refuses_to_change_or_delete_an_entry(change, bank, run, payment):
    run("r", 6000)
    with pytest.raises(IntegrityError, match="reversed, never"), transaction.atomic():
        change(LedgerEntry.objects.all())
    assert totals(payment) == (0, 6000)


@pytest.mark.parametrize(
    ("fault", "amount", "sent"), [("larger", 4000, False), ("twice", 2001, False), ("twice", 2000, True)]
)
def test_rev_2_a_refund_that_took_more_than_its_hold_leaves_less_room(
    fault, amount, sent, bank, run, payment, clock
):
    first = run("first", 4000)
    (effect,) = bank.effects()
    if fault == "larger":
        bank.amend(effect["id"], amount=9000)
    else:
        bank.plant("refunds", effect["ref"], amount=4000, currency="EUR")
    second = refund.start("second", asked(payment, amount), "acme")
    look_again(first)
    step(first, "pay")
    clock.settle(within=600)
    assert (second.states()["pay"] == "done") == sent
    assert ("more than the books show" in stage_of(second, "hold").last_error) != sent
    assert sum(each["amount"] for each in bank.effects()) <= payment.captured


@pytest.mark.parametrize(
    ("final", "settled", "reason"), [(True, 0, "reversed"), (False, 6000, "contradiction")]
)
def test_an_erased_refund_loses_its_address_and_is_still_reversed_by_a_final_failure(
    connect, run, payment, clock, final, settled, reason
):
    connect(mail)
    connect(payments, "looks_up", failures_are_final=final)
    record = run("r", 6000)
    assert people.erase_operations(iter([record.id]), "operator").count == 1
    assert (totals(payment), payment.email) == ((0, 6000), "")
    stage = stage_of(record, "pay")
    evidence.take(Report(stage.id, Rejected("It failed.", provider_ref=stage.provider_ref), "webhook"))
    clock.settle(within=600)
    assert (totals(payment), Case.objects.open().get().reason, breaks()) == ((0, settled), reason, [])
