"""The rules of remediation, judged on the provider's ledger."""

from datetime import timedelta

import pytest
from django.contrib.auth import get_user_model
from django.contrib.auth.models import Group
from django.db import DatabaseError, IntegrityError, transaction

from reconcile import Absent, Accepted, Done, Operation, Provider
from reconcile.access import roles
from reconcile.access.permissions import Forbidden
from reconcile.cases import controls, wording
from reconcile.core.states import Source
from reconcile.db import clock as time
from reconcile.engine import evidence
from reconcile.errors import Refused
from reconcile.models.proposals import Approval, Proposal
from reconcile.proposals import actions, approvals, items, preview, proposing, summary
from reconcile.worker import inline
from tests.cases.conftest import MONEY, case_of, fresh, person
from tests.support import KINDS, stage_of


def news(stage, outcome):
    evidence.take(evidence.Report(stage.id, outcome, Source.WEBHOOK))


@pytest.fixture
def export(clock):
    """The reference case in miniature: a stored file, two missing local stages, and an accepted notice."""
    operation, made = Operation("report"), {"file": 1}

    def declare(name, **options):
        def make(call):
            made[name] = made.get(name, 0) + 1
            return Done()

        stage = operation.stage(make, name=name, **options)
        stage.lookup(lambda call: Accepted() if name == "notify" else Done() if name in made else Absent())

    declare("file")
    declare("completion", after="file")
    declare("download", after="completion")
    declare("notify", after="download", provider=Provider("post", dedupes_for=None))
    record = operation.adopt("E-42", references={"notify": "N-42"}, started_at=time.now() - timedelta(days=2))
    clock.settle(within=60)
    record.made = made
    return record


def test_the_engine_drafts_only_what_is_missing_and_it_takes_two_people_to_run_it(export, staff, clock):
    draft = proposing.open_for(export).get()
    assert (draft.state, sorted(draft.items.values_list("stage_name", flat=True))) == (
        "draft",
        ["completion", "download"],
    )
    assert summary.summarise(draft).others == [
        "1 × report / file, which is done.",
        "1 × report / notify, which is unknown.",
    ]
    with pytest.raises(Refused, match="must submit it first"):
        approvals.approve(staff.approver, draft)
    proposal = proposing.submit(staff.operator, draft, digest=proposing.digest_of(draft))
    assert proposing.submit(staff.operator, draft) == proposal
    clock.settle(within=60)
    assert export.made == {"file": 1}
    assert (list(approvals.inbox(staff.approver)), list(approvals.inbox(staff.operator))) == ([proposal], [])
    approvals.approve(staff.approver, proposal, proposing.digest_of(proposal))
    inline.run_due(export.id)  # No sweep.
    assert export.made == {"file": 1, "completion": 1, "download": 1}
    assert fresh(proposal).state == "done"
    assert (export.states()["notify"], case_of(export, "notify").closed_at) == ("unknown", None)


def test_a_stage_is_not_proposed_without_the_earlier_one_that_it_waits_for(export, staff):
    with pytest.raises(Refused, match="waits for an earlier stage"):
        proposing.propose(staff.operator, [stage_of(export, "download")])
    own = proposing.propose(staff.operator, [stage_of(export, "completion")])
    held = {each.id: [item.stage_name for item in each.items.all()] for each in proposing.open_for(export)}
    assert (held.pop(own.id), list(held.values())) == (["completion"], [["download"]])


def test_news_of_one_stage_voids_the_whole_proposal_on_its_operation(export, staff, clock):
    proposal = proposing.submit(staff.operator, proposing.open_for(export).get())
    news(stage_of(export, "completion"), Done())
    with pytest.raises(Refused, match=r"void\. New evidence"):
        approvals.approve(staff.approver, proposal)
    clock.settle()
    assert export.made == {"file": 1}
    assert summary.summarise(fresh(proposal)).changes == [
        "1 × report / completion went from missing to done."
    ]
    assert [item.stage_name for item in proposing.open_for(export).get().items.all()] == ["download"]


@pytest.mark.parametrize("kind", KINDS)
def test_an_approved_redo_makes_one_effect_and_is_used_once(kind, lost, approved, run_out, staff, clock):
    work = lost(kind=kind)
    proposal = run_out(approved(work.stages))
    approvals.approve(staff.approver, proposal)
    approvals.approve(staff.second, proposal)
    clock.settle()
    assert (len(work.account.effects()), proposal.state, proposal.approvals.count()) == (1, "done", 1)
    assert proposal.risk == ("may_duplicate" if kind == "neither" else "safe")
    assert str(proposing.why_not_propose(staff.operator, stage_of(work.record))) == "The stage is done."


def test_the_last_lookup_finds_a_late_effect_and_nothing_is_sent(lost, approved, run_out):
    work = lost()
    proposal = approved(work.stages)
    work.account.plant("messages", stage_of(work.record).reference)
    assert (run_out(proposal).state, len(work.account.effects())) == ("void", 1)
    assert (
        wording.receipt(proposal.items.get())
        == "It turned out to be done or accepted already, so nothing was sent."
    )


def test_a_poll_that_learns_nothing_voids_nothing(lost, staff, clock, run_out):
    work = lost()
    proposal = proposing.propose(staff.operator, work.stages)
    controls.look_up_now(staff.operator, work.stages)
    clock.settle(within=60)
    assert run_out(approvals.approve(staff.approver, proposal)).state == "done"


def test_nobody_approves_their_own_proposal_and_the_database_agrees(lost, clock):
    work, root = lost(), person("root", is_superuser=True)
    proposal = proposing.propose(root, work.stages)
    with pytest.raises(Forbidden, match="You proposed this"):
        approvals.approve(root, proposal)
    with pytest.raises(DatabaseError, match="Nobody approves their own"), transaction.atomic():
        Approval.objects.create(proposal=proposal, approver=root, digest=proposal.digest, at=time.now())
    clock.settle(within=60)
    assert work.account.effects() == []


def test_the_database_keeps_a_stage_in_one_proposal_and_a_proposal_from_growing(lost, staff):
    work = lost(3)
    proposal = proposing.propose(staff.operator, work.stages[:2])
    with pytest.raises(Refused, match="in an open proposal"):
        proposing.propose(staff.on_call, work.stages[:1])
    twin = items.item_for(work.stages[0], "safe", "")
    twin.proposal = Proposal.objects.get(state="draft")
    with pytest.raises(IntegrityError), transaction.atomic():
        twin.save()
    extra = items.item_for(work.stages[2], "safe", "")
    extra.proposal = proposal
    with pytest.raises(DatabaseError, match="cannot grow"), transaction.atomic():
        extra.save()
    proposing.shrink(staff.approver, proposal, work.stages[:1])
    with pytest.raises(DatabaseError, match="put back"), transaction.atomic():
        proposal.items.update(status="waiting", ended_at=None)


@pytest.mark.parametrize(
    "edit", [{"action": "record", "params": {"outcome": "done"}}, {"totals": {"EUR": 1}}]
)
def test_a_proposal_edited_after_an_approval_is_void(edit, lost, staff, configure, clock):
    configure(APPROVALS={"RULES": [{"approvers": 2}]})
    work = lost()
    proposal = approvals.approve(staff.approver, proposing.propose(staff.operator, work.stages))
    Proposal.objects.filter(id=proposal.id).update(**edit)
    with pytest.raises(Refused, match="edited after it was submitted"):
        approvals.approve(staff.second, proposal)
    clock.settle()
    assert (fresh(proposal).state, work.account.effects(), stage_of(work.record).state) == (
        "void",
        [],
        "missing",
    )


@pytest.mark.parametrize("ending", ["rejected", "expired", "expired_running", "revoked", "stopped"])
def test_a_proposal_that_has_ended_sends_nothing_and_frees_its_stage(ending, lost, staff, clock):
    work = lost()
    proposal = proposing.propose(staff.operator, work.stages)
    if ending == "rejected":
        approvals.reject(staff.approver, proposal, "Not now.")
    elif ending != "expired":
        approvals.approve(staff.approver, proposal)
    if ending == "revoked":
        assert "Only its proposer" in str(approvals.why_not_revoke(staff.second, fresh(proposal)))
        approvals.revoke(staff.approver, proposal)
    elif ending == "stopped":
        approvals.stop(staff.on_call, proposal)
    elif ending.startswith("expired"):
        clock.sleep(25 * 3600)
    clock.settle()
    with pytest.raises(Refused):
        approvals.approve(staff.second, proposal)
    assert (fresh(proposal).state, work.account.effects()) == (ending.partition("_")[0], [])
    assert not proposing.why_not_propose(staff.operator, stage_of(work.record))
    assert case_of(work.record).next_action == "redo"


@pytest.mark.parametrize("who", ["operator", "approver"])
@pytest.mark.parametrize("loss", ["role", "tenant", "active"])
def test_permissions_are_checked_again_when_it_runs(who, loss, lost, approved, staff):
    work = lost()
    proposal, user = approved(work.stages), getattr(staff, who)
    if loss == "role":
        user.groups.clear()
    elif loss == "tenant":
        roles.set_tenants(staff.admin, user, ["other"])
    else:
        get_user_model().objects.filter(pk=user.pk).update(is_active=False)
    inline.run_due(work.record.id)
    assert (work.account.effects(), fresh(proposal).state) == ([], "void")
    assert "no longer" in summary.summarise(fresh(proposal)).changes[0]


def test_may_duplicate_needs_typing_from_whoever_lets_it_go(lost, staff, configure, run_out):
    work = lost(2, "neither")
    proposal = proposing.propose(staff.operator, work.stages[:1])
    with pytest.raises(Refused, match='Type "may duplicate"'):
        approvals.approve(staff.approver, proposal, acknowledgement="yes")
    assert "Nothing proves" in summary.summarise(proposal).risk_reasons[0]
    run_out(approvals.approve(staff.approver, proposal, acknowledgement=" May  Duplicate "))
    configure(ENVIRONMENT="staging")
    with pytest.raises(Refused, match='Type "may duplicate"'):
        proposing.propose(staff.operator, work.stages[1:])
    assert len(work.account.effects()) == 1
    run_out(proposing.propose(staff.operator, work.stages[1:], acknowledgement="may duplicate"))
    assert len(work.account.effects()) == 2


@pytest.mark.parametrize(
    ("environment", "rules", "requires"),
    [
        ("production", [], [[1, ""]]),
        ("Prod", [{"approvers": 2}], [[2, ""]]),
        ("staging", [{"approvers": 2}], []),
        ("staging", [{"environment": "staging"}], [[1, ""]]),
        (
            "production",
            [{"operation": "other", "approvers": 2}, {"risk": "may_duplicate", "approvers": 3}],
            [[1, ""]],
        ),
        ("production", [{"amount": {"EUR": 2001, "USD": 1}, "approvers": 2}], [[1, ""]]),
        ("production", [{"amount": {"eur": 2000}, "group": "finance"}], [[1, "finance"]]),
    ],
)
def test_policy_goes_by_environment_operation_risk_and_total(
    environment, rules, requires, lost, staff, configure
):
    work = lost(2)
    configure(ENVIRONMENT=environment, APPROVALS={"RULES": rules})
    assert preview.preview(staff.operator, work.stages).requires == requires


def test_every_matching_rule_must_be_met(lost, staff, configure, clock, run_out):
    configure(APPROVALS={"RULES": [{"approvers": 2}, {"operation": "notice", "group": "finance"}]})
    work = lost()
    proposal = proposing.propose(staff.operator, work.stages)
    for _click in range(2):
        approvals.approve(staff.approver, proposal)
    approvals.approve(staff.second, proposal)
    clock.settle(within=60)
    assert (work.account.effects(), summary.summarise(fresh(proposal)).approval) == (
        [],
        "Approvals given: approver-1, approver-2. Besides those: It needs 1 approver from finance.",
    )
    third = person("approver-3", "approver")
    with pytest.raises(Forbidden, match="group finance"):
        approvals.approve(third, proposal)
    third.groups.add(Group.objects.create(name="finance"))
    run_out(approvals.approve(third, proposal))
    assert len(work.account.effects()) == 1


def test_the_summary_states_what_to_whom_how_many_and_each_currency(notice, clock, staff):
    operation, account = notice(stages=["refund", "top_up"], stage=MONEY)
    account.script("drop_request", times=None)
    for n, (amount, currency) in enumerate([(1050, "EUR"), (-1050, "EUR"), (500, "JPY")]):
        operation.start(n, {"to": f"buyer{n}@example.com", "amount": amount, "currency": currency})
    clock.settle()
    stages = [stage_of(each) for each in operation.records()]
    told = summary.summarise(proposing.propose(staff.operator, stages))
    assert told.headline == "Redo 3 stages, moving €21.00, ¥500."
    assert told.sends == ["3 × notice / refund, sent through notice."]
    assert told.waiting == ["2 × notice / top_up (€21.00)", "1 × notice / top_up (¥500)"]
    assert told.recipients == [f"buyer{n}@example.com" for n in range(3)]
    operation.masked = frozenset({"to"})
    hidden = summary.summarise(Proposal.objects.get(state="pending"))
    assert ("example.com" not in str(hidden), hidden.more_recipients) == (True, 2)


class TestRecordingByHand:
    def test_it_needs_evidence_and_an_approver_and_sends_nothing(self, lost, staff, clock):
        work = lost(kind="neither")
        params = {"outcome": "done", "provider_ref": "m-1"}
        with pytest.raises(Refused, match="Give the evidence"):
            proposing.propose(staff.operator, work.stages, "record", params)
        proposal = proposing.propose(
            staff.operator, work.stages, "record", params, "It is in their dashboard."
        )
        assert (stage_of(work.record).state, summary.summarise(proposal).headline) == (
            "unknown",
            "Record 1 stage as done.",
        )
        assert approvals.approve(staff.approver, proposal).state == "done"
        clock.settle()
        stage = stage_of(work.record)
        assert (stage.state, stage.provider_ref, case_of(work.record).resolution) == ("done", "m-1", "done")
        line = stage.evidence.get(source="person")
        assert (line.actor, line.reason, len(work.account.requests())) == (
            "operator-1",
            "It is in their dashboard.",
            1,
        )

    def test_absent_unlocks_only_a_draft(self, lost, approved, clock):
        work = lost(kind="neither")
        approved(work.stages, "record", {"outcome": "absent"}, "Their support says so.")
        clock.settle()
        draft = proposing.open_for(work.record).get()
        assert (stage_of(work.record).state, draft.state, draft.risk) == ("missing", "draft", "safe")
        assert work.account.effects() == []

    def test_absent_never_overrides_presence(self, export, approved):
        with pytest.raises(Refused, match="absence never overrides"):
            approved([stage_of(export, "notify")], "record", {"outcome": "absent"}, "Nobody saw it.")


class TestRegisteredActions:
    @pytest.fixture
    def ran(self, monkeypatch):
        monkeypatch.setattr(actions, "registered", {})
        ran = []
        outdated = lambda proposal: proposal.params.get("changed", "")  # noqa: E731
        actions.registered["tidy"] = actions.Action(
            ran.append, lambda _: ["Tidy up.", "All of it."], outdated
        )
        return ran

    def test_it_runs_once_after_approval(self, ran, staff):
        proposal = proposing.propose_action(staff.operator, "tidy", {"file": 1}, key="1", totals={"EUR": 5})
        assert proposing.propose_action(staff.operator, "tidy", {"file": 1}, key="1") == proposal
        assert (ran, summary.summarise(proposal).money) == ([], ["€0.05"])
        for approver in (staff.approver, staff.second):
            approvals.approve(approver, proposal)
        assert (ran, fresh(proposal).state) == ([proposal], "done")

    def test_it_is_void_if_its_own_facts_have_changed(self, ran, staff):
        proposal = proposing.propose_action(staff.operator, "tidy", {"changed": "The file was replaced."})
        with pytest.raises(Refused, match="The file was replaced"):
            approvals.approve(staff.approver, proposal)
        assert (ran, fresh(proposal).state) == ([], "void")

    def test_the_command_line_can_only_draft_it_in_production(self, ran, staff, configure):
        draft = proposing.propose_action("shell", "tidy", {}, key="1")
        assert (draft.state, ran) == ("draft", [])
        approvals.approve(staff.approver, proposing.submit(staff.operator, draft))
        configure(ENVIRONMENT="staging")
        assert (proposing.propose_action("shell", "tidy", {}).state, len(ran)) == ("done", 2)
