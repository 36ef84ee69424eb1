"""An applied statement, or a ruling, is taken back. Judged on the sandbox provider's own ledger."""

import random
from dataclasses import replace
from itertools import pairwise

import pytest
from django.core.management import CommandError

from reconcile.cases import controls
from reconcile.core.states import Source
from reconcile.engine import evidence, redo
from reconcile.errors import Refused
from reconcile.models import Evidence, Stage
from reconcile.models.cases import Case
from reconcile.models.proposals import Proposal
from reconcile.models.statements import SavedMapping, Statement
from reconcile.outcomes import Accepted, Done, Rejected, Unknown
from reconcile.proposals import approvals, closing, proposing, rulings, withdrawn_rulings
from reconcile.retention import erasure
from reconcile.statements import plans, service, storage, undoing
from reconcile.statements.finder import Scope
from reconcile.worker import inline
from tests.statements.shop import command, everything, open_cases
from tests.support import KINDS, stage_of

NOTHING_BY_ITSELF = {"lookup_after": [1e6], "backoff": 1e6, "max_backoff": 1e6, "trip_after": None}
PATIENT = {"deadline": 60, "connect_timeout": 60, "read_timeout": 60}  # A timeout would part the twins.


def withdraw(result, *arguments):
    return command("withdraw", result["applied"]["statement"], *arguments)


def redo_of(shop, key):
    found = redo.assess_redo(shop.stage(key), shop.clock.time())
    return found.obstacle or found.risk


def causes():
    cases = Case.objects.open().filter(reason="withdrawn")
    return sorted((case.stage_name, case.key.split(":")[1]) for case in cases)


def test_a_misread_file_is_withdrawn_and_the_right_one_then_mends_everything(shop):
    lost, done = shop.refund("lost", "drop_reply"), shop.refund("done")
    rows = [shop.row(lost, status="closed"), shop.row(done, status="closed"), shop.row(provider_ref="re_x")]
    path, before = shop.file(*rows), open_cases()
    wrong = shop.match(path, "--status", "closed=failed", "--save-mapping", "--apply")
    assert (shop.stage("lost").state, redo_of(shop, "lost")) == ("failed", "safe")

    assert "Evidence withdrawn: 2. Findings closed: 1. Cases opened: 0." in withdraw(wrong)

    stage = shop.stage("lost")
    assert (stage.state, stage.provider_ref, stage.last_error) == ("unknown", "", lost.last_error)
    assert (shop.stage("done").state, redo_of(shop, "lost")) == ("done", "may_duplicate")
    assert list(stage.evidence.order_by("id").values_list("kind", flat=True))[-2:] == [
        "rejected",
        "withdrawn",
    ]
    assert (open_cases(), SavedMapping.objects.count()) == (before, 0)
    shop.match(path, "--status", "closed=done", "--apply")
    shop.clock.settle()
    assert (shop.stage("lost").state, open_cases()) == ("done", [("", "only_at_provider")])
    assert len(shop.account.requests()) == 2


def test_the_same_rows_can_be_applied_again_and_nothing_is_withdrawn_twice(shop):
    row = shop.row(shop.refund("a", "drop_reply"))
    for _ in range(2):
        applied = shop.apply(row)
        assert shop.stage("a").state == "done"
        withdraw(applied)
        assert shop.stage("a").state == "unknown"
    with pytest.raises(CommandError, match="Only a statement that has been applied"):
        withdraw(applied)
    with pytest.raises(CommandError, match="No statement has the number 999"):
        command("withdraw", 999)


def test_a_later_stage_that_has_run_is_shown_beforehand_and_gets_a_case(shop, sell):
    apply = sell(stages=("pay", "ship"))
    applied = apply(shop.row(shop.refund("a", "drop_request"), provider_ref="re_1"))
    shop.clock.settle()
    before = everything()
    shown = withdraw(applied, "--dry-run")
    assert "It ran after" in shown and "pay a/ship" in shown and "from done back to unknown" in shown
    assert everything() == before
    withdraw(applied)
    assert shop.operation.get("a").states() == {"pay": "unknown", "ship": "done"}
    assert causes() == [("ship", "later_sent")]


def test_a_later_stage_that_has_not_run_waits_again(shop, sell):
    apply = sell(stages=("pay", "ship"))
    withdraw(apply(shop.row(shop.refund("a", "drop_request"), provider_ref="re_1")))
    shop.clock.settle()
    assert (shop.operation.get("a").states(), causes()) == ({"pay": "unknown", "ship": "waiting"}, [])


def test_work_that_a_withdrawal_sets_free_is_sent_only_once_a_person_resumes_it(shop, sell, operator):
    apply = sell()
    record = shop.operation.start("a", {"amount": 1000, "currency": "EUR"})
    withdraw(apply(shop.row(stage_of(record), provider_ref="re_1")))
    shop.clock.settle()
    assert (shop.stage("a").state, causes(), shop.account.requests()) == ("ready", [("notify", "held")], [])
    controls.resume(operator, "record", str(record.id))
    shop.clock.settle()
    assert (shop.stage("a").state, len(shop.account.effects())) == ("done", 1)


def test_an_approved_redo_falls_with_the_row_that_made_it_safe(shop, operator):
    applied = shop.apply(shop.row(shop.refund("a", "drop_reply"), status="failed"))
    assert proposing.propose(operator, [shop.stage("a").id]).risk == "safe"
    withdraw(applied)
    shop.clock.settle()
    assert (shop.stage("a").state, len(shop.account.effects())) == ("unknown", 1)


def test_a_redo_that_was_sent_gets_a_case_and_its_failure_does_not_make_another_safe(shop, operator):
    applied = shop.apply(shop.row(shop.refund("a", "drop_reply"), status="failed"))
    shop.account.script("reject")
    proposing.propose(operator, [shop.stage("a").id])
    shop.clock.settle()
    assert redo_of(shop, "a") == "safe"
    withdraw(applied)
    assert (shop.stage("a").state, redo_of(shop, "a")) == ("unknown", "may_duplicate")
    assert causes() == [("notify", "sent_again")]


@pytest.mark.parametrize("cells", [{}, {"amount": "1000.00"}, {"status": "on its way"}])
def test_no_redo_is_safe_of_a_stage_that_the_withdrawn_file_listed_until_a_person_says_so(
    shop, operator, cells
):
    withdraw(shop.apply(shop.row(shop.refund("a", "reject"), provider_ref="re_1", **cells)))
    assert (shop.stage("a").state, redo_of(shop, "a")) == ("failed", "may_duplicate")
    closing.close_cases(operator, Case.objects.filter(reason="withdrawn"), "The row was another payment's.")
    assert redo_of(shop, "a") == "safe"


def test_what_a_later_statement_said_too_still_counts(shop):
    rows = [shop.row(shop.refund("a", "drop_reply")), shop.row(provider_ref="re_x")]
    first = shop.apply(*rows)
    second = shop.apply(*rows, shop.row(provider_ref="re_y"))
    assert "Findings closed: 1. Cases opened: 1." in withdraw(first)
    assert (shop.stage("a").state, open_cases()) == ("done", [("", "only_at_provider")] * 2)
    withdraw(second)
    assert (shop.stage("a").state, open_cases()) == ("unknown", [("a", "unknown")])


@pytest.mark.parametrize("second_is", ["applied", "previewed", "silent"])
def test_a_failure_that_a_later_statement_reports_too_gets_a_case(shop, operator, second_is):
    failure, stray = shop.row(shop.refund("a"), status="failed"), shop.row(provider_ref="re_x")
    first = shop.apply(failure)
    rows = [stray] if second_is == "silent" else [failure, stray]
    if second_is == "previewed":
        service.receive(operator, "b.csv", [shop.file(*rows).read_bytes()], Scope("refunds"))
    else:
        shop.apply(*rows)
    withdraw(first)
    assert (shop.stage("a").state, causes()) == (
        "done",
        [] if second_is == "silent" else [("notify", "agreed")],
    )


@pytest.mark.parametrize(
    ("fault", "ruled", "status"), [("reject", "done", "succeeded"), ("drop_reply", "failed", "failed")]
)
def test_a_statement_that_agreed_with_a_withdrawn_ruling_gets_a_case(shop, operator, fault, ruled, status):
    stage = shop.refund("a", fault)
    proposing.propose(operator, [stage.id], "record", {"outcome": ruled}, reason="Seen.")
    shop.apply(shop.row(stage, status=status), shop.row(provider_ref="re_x"))
    withdrawn_rulings.propose(operator, Evidence.objects.get(source="person"), "It was another customer's.")
    assert (redo_of(shop, "a"), causes()) == ("may_duplicate", [("notify", "agreed")])


def test_a_history_that_does_not_give_the_facts_is_left_alone_and_gets_a_case(shop):
    applied = shop.apply(shop.row(shop.refund("a", "drop_reply"), status="failed"))
    stage = shop.stage("a")
    Stage.objects.update(known=stage.known | {"ruled_absent_at": 1})
    withdraw(applied)
    assert (shop.stage("a").state, redo_of(shop, "a")) == ("failed", "may_duplicate")
    assert causes() == [("notify", "unjudged")]


def test_a_statement_that_the_first_release_applied_is_known_by_its_reasons(shop, monkeypatch):
    report, row = plans._report, shop.row(shop.refund("a", "drop_reply"))
    with monkeypatch.context() as patch:
        patch.setattr(plans, "_report", lambda *of: replace(report(*of), token=plans.token_of(of[1])))
        withdraw(shop.apply(row))
    assert shop.stage("a").state == "unknown"


def test_on_change_is_told_that_evidence_was_withdrawn(shop):
    told = []
    shop.operation.stages["notify"].on_change(lambda change: told.append((change.state, change.withdrawn)))
    withdraw(shop.apply(shop.row(shop.refund("a", "drop_reply"))))
    assert told[-2:] == [("done", False), ("unknown", True)]


def test_in_production_it_waits_for_a_second_person_who_saw_all_that_was_sent(shop, sell, person, configure):
    applied = sell(stages=("pay", "ship"))(shop.row(shop.refund("a", "drop_reply")))
    configure(ENVIRONMENT="production")
    operator, approver = person("operator"), person("approver")
    assert "needs approval" in withdraw(applied, "--as", "operator")
    shop.clock.settle()
    with pytest.raises(Refused, match="More was sent"):
        approvals.approve(approver, Proposal.objects.get(action="withdraw_statement"))
    assert shop.stage("a").state == "done"
    approvals.approve(approver, service.withdraw(operator, Statement.objects.get()))
    assert (shop.stage("a").state, Statement.objects.get().state) == ("unknown", "withdrawn")


def test_a_long_plan_is_withdrawn_by_a_worker_and_survives_a_failure(shop, operator, monkeypatch):
    monkeypatch.setattr(storage, "PART_ROWS", 2)
    shop.apply(*(shop.row(shop.refund(n, "drop_reply")) for n in range(5)))
    seen, undo = [], undoing._undo

    def failing_once(statement, *arguments):
        seen.append(statement.done)
        counts = undo(statement, *arguments)
        assert len(seen) != 2, "a failure after the second part was written"
        return counts

    monkeypatch.setattr(undoing, "_undo", failing_once)
    service.withdraw(operator, Statement.objects.get())
    shop.clock.settle(within=60)
    assert (seen, Statement.objects.get().withdrawn) == ([0, 1, 1, 2], {"evidence": 5, "cases": 5})
    assert set(Stage.objects.filter(provider="refunds").values_list("state", flat=True)) == {"unknown"}


@pytest.mark.parametrize(
    ("ruled", "state"),
    [
        ({"outcome": "done"}, "done"),
        ({"outcome": "done", "amount": 900}, "missing"),
        ({"outcome": "absent"}, "missing"),
        ({"outcome": "failed"}, "failed"),
    ],
)
def test_a_ruling_is_withdrawn_in_the_same_way(shop, operator, ruled, state):
    stage = shop.refund("a", "drop_reply")
    proposing.propose(operator, [stage.id], "record", ruled, reason="Seen.")
    assert shop.stage("a").state == state
    ruling = Evidence.objects.get(source="person")
    withdrawn_rulings.propose(operator, ruling, "It was another customer's.")
    assert (shop.stage("a").state, redo_of(shop, "a")) == ("unknown", "may_duplicate")
    assert (open_cases(), Proposal.objects.filter(state="draft").count()) == ([("a", "unknown")], 0)
    for row in (ruling, Evidence.objects.get(source="reply")):
        with pytest.raises(Refused, match="Only a recorded outcome that still counts"):
            withdrawn_rulings.propose(operator, row, "Again.")


def test_withdrawing_a_ruling_brings_back_the_doubt_that_it_cleared(shop, operator):
    stage = shop.refund("a", "drop_reply")
    evidence.take(evidence.Report(stage.id, Unknown(provider_ref="re_1"), Source.WEBHOOK))
    proposing.propose(operator, [stage.id], "record", {"outcome": "absent"}, reason="Seen.")
    withdrawn_rulings.propose(operator, Evidence.objects.get(source="person"), "I was wrong.")
    assert redo.assess_redo(shop.stage("a"), shop.clock.time()).why == "sighted"


def test_erasure_blanks_the_reason_for_which_a_ruling_was_withdrawn(shop, operator):
    stage = shop.refund("a")
    proposing.propose(operator, [stage.id], "record", {"outcome": "failed"}, reason="Seen.")
    withdrawn_rulings.propose(
        operator, Evidence.objects.get(source="person"), "It was the buyer's other order."
    )
    erasure.erase(erasure.finished(), [stage.operation_id])
    assert set(Proposal.objects.values_list("reason", flat=True)) == {""}


class Twins:
    """Two stages with the same history, but that a statement is applied to one and withdrawn again."""

    def __init__(self, shop, operator, chance, seed):
        self.shop, self.operator, self.chance = shop, operator, chance
        self.keys = [f"{seed} with", f"{seed} without"]
        fault = chance.choice([None, "drop_reply", "drop_reply", "drop_request", "reject", "fail"])
        for key in self.keys:
            if fault:
                shop.account.script(fault)
            shop.operation.run(key, {"amount": 1000, "currency": "EUR"}, wait=0)

    def id_of(self, key, which):
        made = self.shop.account.effects(self.shop.stage(key).reference)
        return {"own": made[0]["id"] if made else f"own {key}", "other": f"other {key}", "none": ""}[which]

    def live_on(self):
        for _ in range(self.chance.randrange(3)):
            which = self.chance.choice(["own", "own", "own", "other", "none"])
            event = self.chance.choice(
                [Done, Accepted, Rejected, Unknown, "done", "absent", "failed", "look up"]
            )
            is_unsent = any(self.shop.stage(key).state == "ready" for key in self.keys)
            for key in () if is_unsent and isinstance(event, str) else self.keys:  # Nobody can rule on that.
                self._happen(self.shop.stage(key), event, self.id_of(key, which) or None)

    def _happen(self, stage, event, name):
        if event == "look up":
            redo.look_up_now([stage.id])
            inline.run_due(stage.operation_id)
        elif isinstance(event, str):
            outcome = rulings.outcome_of(
                {"outcome": event, "provider_ref": name if event != "absent" else ""}
            )
            evidence.take(evidence.Report(stage.id, outcome, Source.PERSON))
        else:
            outcome = Rejected("No.", provider_ref=name) if event is Rejected else event(provider_ref=name)
            evidence.take(evidence.Report(stage.id, outcome, Source.WEBHOOK))

    def rows(self):
        key, chance = self.keys[0], self.chance
        return [
            self.shop.row(
                self.shop.stage(key),
                provider_ref=self.id_of(key, chance.choice(["own", "own", "other", "none"])),
                status=chance.choice(["succeeded", "succeeded", "failed", "failed", "pending", "odd"]),
                amount=chance.choice(["10.00", "10.00", "10.00", "1000.00"]),
            )
            for _ in range(chance.choice([1, 1, 2]))
        ]

    def story(self, key):
        told = self.shop.stage(key).evidence.order_by("id").values_list("source", "kind", "state_after")
        return ", ".join(map(" ".join, told))

    def state(self, key):
        stage = self.shop.stage(key)
        effects = sorted(stage.facts.effects_under(stage.reference).values())
        return stage.state, effects, bool(stage.provider_ref), len(stage.facts.sends)


@pytest.mark.parametrize(
    "seeds",
    [
        range(6),
        *(pytest.param(range(*ends), marks=pytest.mark.long) for ends in pairwise([6, 28, 52, 76, 100])),
    ],
    ids=lambda seeds: f"from{seeds[0]}",
)
@pytest.mark.parametrize("kind", KINDS)
def test_applying_and_withdrawing_leaves_each_state_as_it_would_have_been(shop, sell, operator, kind, seeds):
    apply, moved = (
        sell(kind, failures_are_final=kind in ("both", "dedupes"), **NOTHING_BY_ITSELF, **PATIENT),
        0,
    )
    for seed in seeds:
        twins = Twins(shop, operator, random.Random(f"{kind} {seed}"), seed)
        one, other = twins.keys
        twins.live_on()
        applied = apply(*twins.rows())
        moved += twins.state(one) != twins.state(other)
        twins.live_on()
        if applied["applied"]["statement"]:
            withdraw(applied)
        assert twins.state(one) == twins.state(other), (seed, twins.story(one), twins.story(other))
        assert redo_of(shop, one) != "safe" or redo_of(shop, other) == "safe", seed
    assert moved >= len(seeds) / 6


def test_the_forecast_counts_only_evidence_that_can_be_withdrawn(shop):
    shop.apply(shop.row(shop.refund("a", "drop_reply"), status="failed"))
    Stage.objects.update(known=shop.stage("a").known | {"ruled_absent_at": 1})
    assert undoing.forecast(Statement.objects.get()).evidence == 0
