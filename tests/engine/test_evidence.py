from functools import partial
from itertools import combinations, permutations

import pytest
from django.db import IntegrityError, connection, transaction
from django.utils import timezone
from hypothesis import given, settings
from hypothesis import strategies as st

from reconcile import Absent, Accepted, Done, Mismatch, Rejected, Retry, Unknown
from reconcile.core.decisions import decide
from reconcile.core.facts import AttemptResult, Facts, PossibleSend
from reconcile.core.situation import Policy, Situation
from reconcile.core.states import Source
from reconcile.core.transitions import Cause, allows
from reconcile.engine import evidence
from reconcile.engine.evidence import Report
from reconcile.engine.redo import assess_redo
from reconcile.models import Attempt, Evidence, OperationRecord, Stage
from reconcile.providers.events import Event
from reconcile.webhooks import matching, storing
from reconcile.worker import inline
from tests.support import one_stage, stage_of

ids = st.sampled_from([None, "p1", "p2"])
effects = st.one_of(
    st.builds(Done, provider_ref=ids),
    st.builds(Accepted, provider_ref=ids),
    st.builds(Rejected, st.just("no"), provider_ref=ids),
    st.just(Mismatch("other")),
    st.just(Unknown()),
)
times = st.sampled_from([1001, 1005, 1020, 1100])
pieces = st.one_of(
    st.tuples(effects | st.just(Retry()), st.just(Source.REPLY), times, st.sampled_from([1, 2])),
    st.tuples(
        effects | st.just(Absent()),
        st.sampled_from([Source.LOOKUP, Source.WEBHOOK, Source.STATEMENT]),
        times,
        st.just(0),
    ),
)
policies = st.builds(
    Policy,
    dedupes_for=st.sampled_from([None, 60, 3600]),
    lookup_lag=st.sampled_from([None, 0, 30]),
    attempts=st.sampled_from([2, 5]),
    lookup_after=st.just((5.0,)),
    has_lookup=st.booleans(),
    failures_are_final=st.booleans(),
)


@settings(max_examples=400, derandomize=True, deadline=None, database=None)
@given(policies, st.lists(pieces, max_size=6), st.data())
def test_any_order_and_repetition_of_evidence_gives_the_same_state(policy, found, data):
    """Rulings are left out: each covers what had been reported when it was made."""

    def judge(ordered):
        facts = Facts(sends=[PossibleSend(1000, 1010, AttemptResult.LAPSED, keyed=True) for _ in range(2)])
        decision = decide(Situation(facts, policy, "ref", 1200))
        for outcome, source, at, attempt in ordered:
            facts = Facts.load(facts.dump(), facts.dump_extra())
            facts.learn(outcome, source, "ref", at, attempt, final=policy.failures_are_final)
            before, decision = decision.state, decide(Situation(facts, policy, "ref", 1200))
            assert before == decision.state or allows([Cause.EVIDENCE], before, decision.state)
        return decision.state, decision.concern, decision.step

    repeats = data.draw(st.lists(st.sampled_from(found), max_size=4)) if found else []
    assert judge(data.draw(st.permutations(found + repeats))) == judge(found)


@pytest.mark.parametrize("final", [True, False])
def test_any_three_reports_with_or_without_ids_leave_the_same_facts_in_any_order(final):
    kinds = (Done, Accepted, partial(Rejected, "no"))
    reports = [kind(provider_ref=name) for kind in kinds for name in (None, "p1", "p2")]

    def effects(ordered):
        facts = Facts()
        for outcome in ordered:
            facts.learn(outcome, Source.WEBHOOK, "ref", 1000, final=final)
        return frozenset(facts.effects_under("ref").items())

    assert [
        three for three in combinations(reports, 3) if len(set(map(effects, permutations(three)))) > 1
    ] == []


@pytest.fixture
def in_doubt(notice, clock):
    operation, account = notice(
        "neither", stage={"amount": "amount", "currency": "currency"}, settles_within=3600
    )
    account.script("drop_reply")
    record = operation.start("k", {"amount": 500, "currency": "jpy"}, "acme")
    clock.settle()
    return stage_of(record)


@pytest.mark.parametrize(
    ("outcomes", "state", "concern"),
    [
        ([Done(amount=500, currency="jpy")], "done", ""),
        ([Done(amount=50_000, currency="JPY")], "missing", "mismatch"),
        ([Done(), Done(amount=500, currency="USD")], "missing", "mismatch"),
        ([Done(provider_ref=1), Done(provider_ref="1"), Done()], "done", ""),
        ([Done(provider_ref="a"), Done(provider_ref="b")], "done", "duplicate"),
        ([Done(provider_ref="a"), Rejected("Bounced.", provider_ref="a")], "unknown", "contradiction"),
        ([Absent()], "unknown", "unknown"),
        ([Done(tenant="other"), Done(live=False)], "unknown", "unknown"),
    ],
)
def test_evidence_is_compared_with_the_stage(outcomes, state, concern, in_doubt):
    evidence.take_many([Report(in_doubt.id, outcome, Source.STATEMENT) for outcome in outcomes])
    in_doubt.refresh_from_db()
    assert (in_doubt.state, in_doubt.concern) == (state, concern)


@pytest.mark.parametrize(
    ("before", "after", "state"),
    [
        ([], [], "failed"),
        ([Accepted(provider_ref="a")], [Accepted(provider_ref="a")], "failed"),
        ([Done()], [Done()], "unknown"),
        ([], [Accepted(provider_ref="a")], "accepted"),
        ([Accepted(provider_ref="a")], [Done(provider_ref="a")], "done"),
    ],
)
def test_a_persons_ruling_of_failure_yields_to_what_the_provider_reports_later(
    before, after, state, in_doubt
):
    for outcomes, source in (
        (before, Source.WEBHOOK),
        ([Rejected("No.")], Source.PERSON),
        (after, Source.WEBHOOK),
    ):
        evidence.take_many([Report(in_doubt.id, outcome, source) for outcome in outcomes])
    assert stage_of(in_doubt.operation).state == state


@pytest.mark.parametrize("named", [None, "a"])
@pytest.mark.parametrize(("source", "risk"), [(Source.WEBHOOK, "safe"), (Source.PERSON, "may_duplicate")])
def test_a_redo_is_safe_only_if_the_provider_itself_took_back_what_it_accepted(
    source, risk, named, in_doubt, clock
):
    evidence.take(Report(in_doubt.id, Accepted(provider_ref="a"), Source.WEBHOOK))
    evidence.take(Report(in_doubt.id, Rejected("Bounced.", provider_ref=named), source))
    stage = stage_of(in_doubt.operation)
    assert (stage.state, assess_redo(stage, clock.time()).risk) == ("failed", risk)


def test_details_that_no_database_could_store_do_not_lose_the_outcome(in_doubt):
    details = {"nul": "a\0b", "nan": float("nan"), "half": "\ud800", 1: {timezone.now()}}
    evidence.take(Report(in_doubt.id, Done(provider_ref="x" * 999, details=details), Source.WEBHOOK))
    assert stage_of(in_doubt.operation).result["nul"] == "a\ufffdb"


@pytest.mark.parametrize(
    "sql",
    [
        "DELETE FROM reconcile_evidence",
        "DELETE FROM reconcile_attempt",
        "DELETE FROM reconcile_stage",
        "DELETE FROM reconcile_operation",
        "UPDATE reconcile_evidence SET kind = 'done'",
        "UPDATE reconcile_evidence SET reason = '', details = '{}'",
        "UPDATE reconcile_attempt SET number = 9",
        "UPDATE reconcile_operation SET purged_at = created_at",
        "UPDATE reconcile_stage SET state = 'sending'",
        "UPDATE reconcile_stage SET state = 'done', step = 'send', due_at = changed_at",
    ],
)
def test_the_database_refuses_to_forget_or_rewrite_a_send(sql, in_doubt):
    with pytest.raises(IntegrityError), transaction.atomic(), connection.cursor() as cursor:
        cursor.execute(sql)
    assert [model.objects.count() for model in (OperationRecord, Stage, Attempt, Evidence)] == [1] * 4


@pytest.mark.parametrize("how", ["expiry", "cancel"])
def test_a_reversal_opens_a_case_though_the_work_expired_or_was_cancelled_after_its_send(how, clock):
    options = {"expires_after": 60} if how == "expiry" else {}
    operation, stage = one_stage("pay", lambda call: Accepted(provider_ref="r1"), options, lookup_after=[100])
    said = [Done(provider_ref="r1")]
    stage.lookup(lambda call: said[-1])
    record = operation.start("k")
    inline.run_due(record.id)
    if how == "cancel":
        operation.cancel("k")
    clock.settle()
    assert stage_of(record).state == "done"
    said.append(Rejected("Failed.", provider_ref="r1"))
    evidence.take(evidence.Report(stage_of(record).id, said[-1], Source.WEBHOOK))
    assert stage_of(record).state == "unknown"
    clock.settle()
    assert (stage_of(record).state, stage_of(record).cases.get().reason) == ("failed", "reversed")


def test_a_webhook_may_name_the_account_that_is_also_the_user_name(clock):
    operation, _ = one_stage(
        "sms",
        lambda call: Accepted(provider_ref="m1"),
        auth=("acct_123456", "s3cret-token"),
        account="acct_123456",
    )
    record = operation.start("k")
    inline.run_due(record.id)
    storing.store("sms", [Event("e1", "delivered", Done(provider_ref="m1", account="acct_123456"))])
    matching.match_events()
    assert stage_of(record).state == "done"
