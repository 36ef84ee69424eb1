"""What a stage's card, its attempts and the timeline say is true in rare states too."""

# ruff: noqa: F811

import pytest
from django.template.loader import render_to_string

from reconcile import Accepted, Done, Mismatch, Operation, Provider, Rejected, Retry, Unknown
from reconcile.cases import wording
from reconcile.console.wording import attempts, stage_summary, times
from reconcile.console.wording.masking import Mask
from reconcile.core import attempt_logs, registry
from reconcile.core.states import Source
from reconcile.engine import abandon, cancel, claims, evidence, redo
from reconcile.engine.batch import locked_batch
from reconcile.engine.capacity import pauses
from reconcile.models import Evidence, Gate, OperationRecord
from reconcile.proposals import proposing
from reconcile.watching import review
from tests.console.reading import text_at
from tests.console.test_true_flows import approve, shop, started  # noqa: F401
from tests.flows.conftest import MONEY, ORDER
from tests.watching.conftest import fake  # noqa: F401


@pytest.fixture
def page(client_of):
    client = client_of("operator")
    return lambda record: text_at(client, f"operations/{record.id}/")


def saying(*outcomes, options=None, **promises):
    """An operation of one stage, whose attempts end in these outcomes. The last repeats."""
    operation = Operation("job", **(options or {}))
    provider = Provider("far", **{"dedupes_for": None, "trip_after": None, "backoff": 0.01, **promises})

    def send(call):
        return outcomes[min(call.attempt, len(outcomes)) - 1]

    return operation, operation.stage(send, provider=provider)


def hear(record, name, outcome):
    evidence.take(evidence.Report(record.stages.get(name=name).id, outcome, Source.WEBHOOK))


def test_a_risky_redo_is_not_said_to_be_deduplicated(world, page):
    operation, _stage = saying(Unknown("Lost."), Retry(after=900))
    record = started(world, operation)
    approve(world, world.proposed(record))
    assert "Another attempt, due" in page(record) and "deduplicates" not in page(record)


def test_no_repeat_is_promised_after_the_keys_window(world, page):
    operation, _stage = saying(Unknown("Lost.", after=120), dedupes_for=600)
    record = started(world, operation)
    assert "which the provider deduplicates" in page(record)
    world.clock.sleep(900)
    assert "so none is made" in page(record)
    world.settle()
    assert len(record.stages.get().facts.sends) == 1


def test_a_cap_on_calls_does_not_use_every_attempt(world, page):
    operation, _stage = saying(Retry(), options={"max_calls": 1}, attempts=5)
    assert "It was allowed no more attempts." in page(started(world, operation))


def test_a_redo_that_ran_out_of_attempts_does_not_rest_on_the_earlier_refusal(world, page):
    operation, _stage = saying(Rejected("No."), Retry(), attempts=1)
    record = started(world, operation)
    approve(world, world.proposed(record))
    assert "It did not happen. The attempt showed that this call did nothing." in page(record)


def test_a_lapsed_attempt_has_not_ended_and_borrows_no_error(world, page, shop):
    operation = Operation("sale")
    shop.add(operation, "pay", looks_up=False)
    shop.fault("rate_limit", "pay", retry_after="100")
    record = started(world, operation)
    assert "See the attempt" in page(record)
    world.clock.sleep(100)
    assert claims.claim_stage(record.stages.get().id, worker="elsewhere:1")
    world.clock.sleep(3600)
    world.settle()
    assert "We stopped waiting for the call’s outcome." in page(record)
    assert "See the attempt" not in page(record)


def test_a_ruling_of_failure_is_not_a_refusal(world, page):
    record = world.unknown_payout()
    user, stages = world.users["operator"], record.stages.all()
    approve(world, proposing.propose(user, stages, "record", {"outcome": "failed"}, "Seen."))
    assert "It did not happen. operator said" in page(record)


def test_a_lookup_that_was_turned_away_shows_nothing(world, page):
    operation, stage = saying(Unknown("Lost."), lookup_after=[1])
    stage.lookup(lambda call: Retry())
    text = page(started(world, operation))
    assert "A lookup gave no definite answer." in text and "did nothing" not in text


def test_two_effects_of_one_lookup_are_not_two_lookups(world, page):
    operation, stage = saying(Done(provider_ref="first"))
    stage.lookup(lambda call: [Done(provider_ref=name) for name in ("first", "second", "third")])
    record = started(world, operation)
    redo.look_up_now([record.stages.get().id])
    world.settle()
    assert "times, the first" not in page(record) and "Provider’s id second" in page(record)


def test_a_failing_on_change_does_not_bring_a_person_sooner(world, page):
    operation, stage = saying(Accepted(), settles_within=10 * 86_400 + 7200)
    stage.on_change(lambda change: 1 / 0)
    assert "it goes to a person in 10 days" in page(operation.run("k", ORDER, "acme"))


def test_a_time_with_no_zone_is_given_none(world, page):
    operation, _stage = saying(Done(details={"paid_at": "2026-11-01"}))
    assert "2026-11-01 00:00:00" not in page(started(world, operation))


def test_one_number_in_two_currencies_does_not_match():
    sides = {"expected": {"amount": 500, "currency": "USD"}, "found": {"amount": 500, "currency": "JPY"}}
    assert [row.differs for row in stage_summary.compare(sides)] == [True, True]


def test_a_cancelled_stage_does_not_deny_a_wrong_file(world, page, shop):
    report = Operation("filing")
    report.stage(lambda call: Mismatch("Short."), name="file", provider=shop.provider, replaceable=True)
    record = started(world, report)
    cancel.cancel([record.id])
    assert "Cancelled shop Something is there, but it is not the right thing." in page(record)
    assert "Reconcile cancelled" not in page(record)


def test_a_stage_that_waits_again_has_started_and_is_promised_no_run(world, page, shop):
    sale = Operation("sale")
    sale.stage(lambda call: Done(provider_ref="h"), name="hold", provider=shop.provider)
    sale.stage(lambda call: Retry(after=900), name="pay", provider=shop.provider, after="hold")
    record = started(world, sale)
    hear(record, "hold", Rejected("Reversed.", provider_ref="h"))
    pauses.pause(pauses.Scope.RECORD, record.id)
    assert "It waits until hold is done." in page(record) and "Not started." not in page(record)


def test_no_undo_is_promised_for_a_duplicate(world, page, shop):
    sale = Operation("sale")
    shop.add(sale, "charge", undo=True, looks_up=False, **MONEY)
    shop.add(sale, "label", "charge", undo=True)
    record = started(world, sale)
    hear(record, "charge", Done(provider_ref="second"))
    abandon.abandon(record.id)
    assert "No undo is sent while an effect of label may stand." in page(record)
    world.settle()
    assert "undo_charge" not in shop.ledger() and "Reconcile abandoned" not in page(record)


def test_one_undo_does_not_undo_two_effects(world, page, shop):
    sale = Operation("sale")
    shop.add(sale, "charge", undo=True, looks_up=False, **MONEY)
    record = started(world, sale)
    abandon.abandon(record.id)
    world.settle()
    assert "It has been undone" in page(record)
    hear(record, "charge", Done(provider_ref="second"))
    assert "It has been undone" not in page(record)


def boxes(shop, keys):
    parcel, box = Operation("parcel"), Operation("box")
    shop.add(parcel, "charge", undo=True, **MONEY)
    box.children(parcel, name="parcels")(lambda call: [{"key": key, "input": ORDER} for key in keys])
    return box


def test_children_that_are_being_undone_were_all_done(world, page, shop):
    record = started(world, boxes(shop, "a"))
    abandon.abandon(record.id)
    assert "Its children are not all undone." in page(record)


def test_children_that_are_half_done_blame_no_other_stage(world, page, shop):
    shop.fault("reject", "charge")
    record = started(world, boxes(shop, "ab"))
    cancel.cancel([record.id])
    world.settle()
    assert "Only part of the work has had its effect." in page(record)


def test_an_expired_proposal_is_not_refused_as_waiting(world):
    proposal = world.proposed(world.half_done_report())
    world.clock.sleep((proposal.expires_at - world.now()).total_seconds() + 1)
    assert str(wording.wrong_state(proposal)) == "The proposal has expired."


@pytest.fixture
def staff():
    """`fake` asks for it. The world has its own people."""


@pytest.fixture
def job(world, fake):
    fake.run(lambda: 1 / 0, key="job")
    while review.sweep():
        pass
    return OperationRecord.objects.get(key="job")


def test_a_flagged_job_is_still_told_of_as_a_job(world, page, job):
    job.stages.update(concern="stalled")
    assert "It did not happen" not in page(job)
    job.stages.update(concern="job_failed")
    approve(world, world.proposed(job))
    job.stages.update(concern="no_worker")
    assert "The provider has it" not in page(job) and "It is back on its queue" not in page(job)


def test_runs_that_are_not_listed_are_counted(page, job):
    job.stages.update(known_extra={**job.stages.get().known_extra, "unlisted_runs": 7})
    assert "Attempts 8" in page(job)


def test_putting_a_job_on_its_queue_is_not_a_failure(job):
    stage = job.stages.get()
    entry = Evidence(stage=stage, kind="queued", attempt=2, details={attempt_logs.KEY: {}})
    assert attempts.with_logs([entry], [stage], Mask(job), whole=True)[0].state == "accepted"


def test_due_work_says_that_no_worker_is_there_for_it(world, page):
    record = world.receipt.start("k", {}, "acme")
    assert "due now. It waits for a worker" in page(record)
    world.at_work()
    assert "due now." in page(record) and "It waits for a worker" not in page(record)


def test_an_attempt_is_not_due_before_the_providers_wait_ends(world, page):
    record = started(world, saying(Retry(after=600))[0])
    Gate.objects.update_or_create(provider="far", defaults={"hold_until": world.now().timestamp() + 5400})
    assert "Another attempt, due in 1.5 h" in page(record)


def test_no_case_is_promised_for_a_time_that_is_past(world, page):
    record = saying(Accepted(), settles_within=600)[0].run("k", ORDER, "acme")
    world.clock.sleep(3600)
    assert "Its result is overdue." in page(record) and "it goes to a person" not in page(record)


def test_an_approved_redo_is_allowed_until_its_approval_expires(world, page):
    record = started(world, saying(Retry(), attempts=1)[0])
    pauses.pause(pauses.Scope.RECORD, record.id)
    approve(world, world.proposed(record))
    pauses.resume(pauses.Scope.RECORD, record.id)
    assert "The approved redo" in page(record) and "It is allowed no more" not in page(record)
    world.clock.sleep(record.stages.get().facts.grant.expires - world.now().timestamp() + 1)
    assert "The approval expired" in page(record) and "The approved redo" not in page(record)


def test_a_persons_ruling_is_not_the_providers_reversal(world, page):
    record = started(world, saying(Accepted(provider_ref="a"), settles_within=1)[0])
    user, stages = world.users["operator"], record.stages.all()
    approve(world, proposing.propose(user, stages, "record", {"outcome": "failed"}, "Seen."))
    assert stages.get().concern == "reversed" and "then reversed it" not in page(record)


def test_a_changed_account_does_not_hide_a_mismatch(world, page):
    record = world.wrong_charge()
    record.stages.update(concern="account_changed")
    assert "Something is there, but it is not the right thing." in page(record)


def test_an_attempt_that_lost_its_number_is_not_a_lookup(world, page):
    record = world.unknown_payout()
    stage = record.stages.get()
    with locked_batch() as batch:
        log = attempt_logs.AttemptLog(error="ReadTimeout")
        evidence.apply(batch, batch.lock_stages([stage.id])[0], Unknown("Late."), Source.REPLY, log=log)
    assert "See the attempt" in page(record) and "See the lookup" not in page(record)


def test_a_restore_is_not_said_to_have_cut_a_send_short(world, page):
    stage = world.receipt.start("k", {}, "acme").stages.get()
    assert claims.claim_stage(stage.id, worker="elsewhere:1")
    with locked_batch() as batch:
        redo.doubt_restored(batch, batch.lock_stages([stage.id])[0], batch.time)
    text = page(stage.operation)
    assert "has no result for this attempt" in text and "restored or copied" in text


def test_a_hold_speaks_of_its_own_stage(world, page):
    record = world.receipt.start("k", {}, "acme")
    pauses.pause(pauses.Scope.RESTORE)
    assert "It is held until someone says what happened" in page(record)


def test_an_empty_list_is_not_denied_to_be_a_list(world, page):
    operation, stage = saying(Unknown("Lost."), lookup_after=[1])
    stage.lookup(lambda call: [])
    assert "The lookup returned list, not one or more outcomes." in page(started(world, operation))


def test_a_field_of_which_nothing_was_expected_does_not_differ():
    rows = stage_summary.compare({"expected": {"sha256": "a"}, "found": {"size": 5, "sha256": "b"}})
    assert render_to_string("reconcile/parts/comparison.html", {"comparison": rows}).count("Differs") == 1


def test_spans_are_given_to_the_nearest_half():
    assert [times.span(hours * 3600) for hours in (1.5, 4.99, 71)] == ["1.5 h", "5 h", "3 days"]


def test_a_count_of_children_does_not_link_to_another_stages(world, client_of, shop):
    box, letter = boxes(shop, "a"), Operation("letter")
    shop.add(letter, "post")
    box.children(letter, name="letters")(lambda call: [{"key": "b", "input": ORDER}])
    html = client_of("operator").get(started(world, box).get_absolute_url()).text
    assert "Children of letters" in html and "view=done&amp;parent" not in html


def test_the_children_of_undeclared_work_are_shown(world, page, shop):
    record = started(world, boxes(shop, "a"))
    del registry.operations[record.name, record.version]
    assert "Children of parcels" in page(record)
