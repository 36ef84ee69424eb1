"""Preview, then apply. Judged on the sandbox provider's own ledger."""

from collections import Counter

import pytest

from reconcile.core.states import Source
from reconcile.engine import evidence
from reconcile.errors import Refused
from reconcile.models import Evidence, OperationRecord, Stage
from reconcile.models.cases import Case
from reconcile.models.proposals import Proposal
from reconcile.models.statements import Statement
from reconcile.outcomes import Done
from reconcile.proposals import approvals, closing, proposing
from reconcile.retention import pruning
from reconcile.statements import plans, previews, service, storage
from reconcile.statements.finder import Scope
from tests.statements.shop import command, everything, open_cases
from tests.support import wait_for


def upload(user, path, tenant=""):
    return service.receive(user, path.name, [path.read_bytes()], Scope("refunds", tenant))


def test_job_4_after_a_faulty_run_the_statement_settles_what_happened_and_finds_what_was_planted(shop):
    account = shop.account
    for seed, fault in enumerate(["drop_reply", "fail_after_commit", "garbage", "drop_request", "fail"]):
        account.script(fault, rate=0.12, seed=seed)
    shop.operation.start_many({"key": n, "input": {"amount": 1000 + n, "currency": "EUR"}} for n in range(60))
    shop.clock.settle()
    happened = {effect["ref"] for effect in account.effects()}
    unknown = set(Stage.objects.filter(state="unknown").values_list("reference", flat=True))
    assert len(unknown & happened) >= 5 and len(unknown - happened) >= 5
    twice, changed = Stage.objects.filter(state="done").order_by("id")[:2]
    account.plant("messages", twice.reference, amount=twice.amount, currency="EUR")
    account.amend(changed.provider_ref, amount=changed.amount + 100)
    account.plant("refunds", "made in the dashboard", amount=7777, currency="EUR")
    ledger, requests = account.effects(), len(account.requests())

    result = shop.match(shop.save(account.statement()), "--apply")
    shop.clock.settle()

    assert result["counts"] == {
        "agreed": 60 - len(unknown) - 2,
        "settles": len(unknown & happened),
        "differs": 1,
        "twice": 2,
        "only_provider": 1,
        "only_here": 0,
    }
    assert result["totals"]["EUR"]["file"] == sum(effect["amount"] for effect in ledger)
    states = dict(Stage.objects.values_list("reference", "state"))
    assert {states[reference] for reference in unknown & happened} == {"done"}
    assert {states[reference] for reference in unknown - happened} == {"unknown"}
    assert states[changed.reference] == "done"
    cases = Case.objects.open()
    assert Counter(cases.values_list("reason", flat=True)) == {
        "unknown": len(unknown - happened),
        "duplicate": 1,
        "differs": 1,
        "only_at_provider": 1,
    }
    assert cases.get(reason="duplicate").stage == twice
    assert cases.get(reason="differs").operation == changed.operation
    assert cases.filter(reason="only_at_provider", amount=7777, currency="EUR", team="payments").exists()
    assert (account.effects(), len(account.requests())) == (ledger, requests)


@pytest.fixture
def rows(shop):
    """One of each kind that applying acts on."""
    lost, twice, changed = shop.refund("lost", "drop_reply"), shop.refund("twice"), shop.refund("changed")
    shop.refund("unlisted"), shop.refund("never sent", "drop_request")
    return [
        shop.row(lost),
        *[shop.row(twice)] * 2,
        shop.row(changed, amount="11.00"),
        shop.row(provider_ref="re_outside", amount="-5.00"),
        *shop.edges(),
    ]


def test_a_preview_changes_nothing(shop, rows):
    before = everything()
    assert shop.match(shop.file(*rows))["counts"]["settles"] == 1
    assert everything() == before


def test_applying_adds_evidence_and_opens_cases(shop, rows):
    assert shop.apply(*rows)["applied"]["state"] == "applied"
    assert open_cases() == [
        ("", "only_at_provider"),
        ("changed", "differs"),
        ("never sent", "unknown"),
        ("twice", "twice_at_provider"),
        ("unlisted", "only_here"),
    ]
    line = shop.stage("lost").evidence.latest("id")
    assert (line.source, line.state_before, line.state_after) == ("statement", "unknown", "done")
    assert (shop.stage("lost").provider_ref, shop.stage("unlisted").state) == (rows[0][1], "done")


def test_the_same_or_an_overlapping_file_changes_nothing_even_after_its_cases_are_closed(shop, rows, person):
    operator = person("operator")
    waiting = upload(operator, shop.file(*rows[::-1]))
    shop.apply(*rows)
    closing.close_cases(operator, Case.objects.exclude(key=""), "Checked with the provider.")
    before = everything()
    for again in (rows, [*rows[::-1], shop.row(status="failed", provider_ref="re_new")], rows[:5]):
        assert shop.apply(*again)["applied"]["state"] == "nothing_new"
    assert everything() == before
    service.apply(operator, waiting, waiting.digest)  # It was previewed before the first was applied.
    assert everything()[:4] == before[:4]


def test_absence_from_a_file_never_unlocks_a_send(shop, person):
    stage = shop.refund("lost", "drop_reply")
    assert shop.apply(*shop.edges())["verdicts"]["still_unknown"] == 1
    shop.clock.settle()
    assert (shop.stage("lost").state, shop.stage("lost").revision) == ("unknown", stage.revision)
    assert stage.evidence.latest("id").kind == "unknown"
    assert len(shop.account.requests()) == 1


def test_a_lookalike_is_not_settled(shop):
    stage = shop.refund("lost", "drop_reply")
    (found,) = shop.apply(shop.row(stage, reference=""))["groups"]["only_provider"]
    assert [alike["key"] for alike in found["lookalikes"]] == ["lost"]
    assert shop.stage("lost").state == "unknown"


def test_a_failure_that_was_overtaken_after_the_preview_is_left_out(shop, person):
    operator, stage = person("operator"), shop.refund("a", "drop_request")
    statement = upload(operator, shop.file(shop.row(stage, status="failed")))
    evidence.take(evidence.Report(stage.id, Done(provider_ref="re_late"), Source.WEBHOOK))
    service.apply(operator, statement, statement.digest)
    assert (shop.stage("a").state, Statement.objects.get().applied) == ("done", {"left_out": 1})


def test_in_production_applying_waits_for_a_second_person(shop, rows, person, configure):
    configure(ENVIRONMENT="production")
    operator, approver = person("operator", "operator", "approver"), person("approver")
    path, cases = shop.file(*rows), open_cases()
    result = shop.match(path, "--apply", "--as", "operator")["applied"]
    assert shop.match(path, "--apply", "--as", "operator")["applied"] == result
    proposal = Proposal.objects.get(action="statement")
    assert (result["state"], result["proposal"], proposal.state) == ("proposed", proposal.id, "pending")
    with pytest.raises(Refused):
        approvals.approve(operator, proposal, proposing.digest_of(proposal))
    with pytest.raises(Refused, match="Revoke it first"):
        service.delete(operator, Statement.objects.get())
    assert (shop.stage("lost").state, open_cases()) == ("unknown", cases)
    approvals.approve(approver, proposal, proposing.digest_of(proposal))
    assert (shop.stage("lost").state, Statement.objects.get().state) == ("done", "applied")


def test_in_production_the_command_alone_applies_nothing(shop, rows, configure):
    configure(ENVIRONMENT="production")
    assert "needs approval" in command("match", shop.file(*rows), "--provider", "refunds", "--apply")
    shop.clock.settle(within=60)
    assert not Evidence.objects.filter(source="statement").exists()
    assert Proposal.objects.get(action="statement").state == "draft"


def test_what_is_applied_is_the_preview_that_was_seen(shop, person):
    operator, stage = person("operator"), shop.refund("a", "drop_reply")
    seen = upload(operator, shop.file(shop.row(stage), *shop.edges()))
    shop.refund("b")
    service.match_again(operator, seen)
    with pytest.raises(Refused, match="matched again after you opened it"):
        service.apply(operator, seen, seen.digest)


@pytest.fixture
def large(shop, configure, monkeypatch):
    """Seven unknowns, with limits so low that their file is large."""
    configure(STATEMENTS={"QUEUE_ABOVE_BYTES": 100})
    monkeypatch.setattr(storage, "PART_ROWS", 2)
    return shop.file(*(shop.row(shop.refund(n, "drop_reply")) for n in range(7)))


def test_cap_2_a_large_file_is_queued_and_a_failure_while_applying_loses_and_repeats_nothing(
    shop, large, person, monkeypatch
):
    operator = person("operator")
    statement = upload(operator, large)
    assert (statement.state, statement.summary) == ("matching", {})
    assert OperationRecord.objects.get(name="reconcile.statement").lane == "bulk"
    shop.clock.settle(within=60)
    statement.refresh_from_db()
    assert (statement.state, statement.summary["counts"]["settles"]) == ("preview", 7)

    seen, apply = [], plans.apply

    def failing_once(statement, lines):
        seen.append((statement.done, statement.total))
        counts = apply(statement, lines)
        assert len(seen) != 3, "a failure after the third part's evidence was written"
        return counts

    monkeypatch.setattr(plans, "apply", failing_once)
    service.apply(operator, statement, statement.digest)
    assert not seen
    shop.clock.settle(within=60)
    statement.refresh_from_db()
    assert seen == [(0, 4), (1, 4), (2, 4), (2, 4), (3, 4)]
    assert (statement.state, statement.applied, statement.has_file) == ("applied", {"evidence": 7}, False)
    assert set(Stage.objects.values_list("state", flat=True)) == {"done"}


def test_a_long_plan_is_applied_in_slices_and_the_command_needs_no_worker(shop, large, monkeypatch):
    carry_out = plans.carry_out
    monkeypatch.setattr(plans, "carry_out", lambda id, may_go_on: carry_out(id, lambda: False))
    assert shop.match(large, "--apply")["applied"]["evidence"] == 7
    assert (
        list(OperationRecord.objects.filter(name="reconcile.statement").values_list("status"))
        == [("done",)] * 4
    )


def test_a_match_that_is_overtaken_leaves_the_later_ones_result(shop, large, person):
    statement, calls = upload(person("operator"), large), []

    def overtake():
        calls.append(1)
        shop.refund("x")
        previews.match(statement.id)

    previews.match(statement.id, overtake)
    statement.refresh_from_db()
    assert (len(calls), statement.state, len(list(storage.rows_of(statement)))) == (1, "preview", 7)


def test_cap_2_a_real_worker_matches_a_queued_file(notice, workers, configure, person, save):
    notice("neither", name="refunds")
    configure(STATEMENTS={"QUEUE_ABOVE_BYTES": 1000})
    path = save("provider_ref,status\n" + "".join(f"re_{n},paid\n" for n in range(12_000)))
    statement = upload(person("operator"), path)
    workers.in_thread("bulk")
    wait_for(lambda: OperationRecord.objects.get().status == "done")
    statement.refresh_from_db()
    assert (statement.state, statement.summary["counts"]["only_provider"]) == ("preview", 12_000)
    assert 0 < statement.done <= statement.total


def test_old_statements_lose_their_rows_and_keep_their_summary(shop, rows, person):
    operator = person("operator")
    statement = upload(operator, shop.file(*rows))
    assert list(pruning.batches()) == []
    shop.clock.sleep(91 * 86400)
    assert [list(pruning.batches()) for _ in range(2)] == [[("statements erased", 1)], []]
    statement.refresh_from_db()
    assert (statement.parts.count(), statement.summary["rows"]) == (0, 7)
    with pytest.raises(Refused, match="no longer kept"):
        service.apply(operator, statement, statement.digest)
