"""Faults of the decisions under the simulation's model, each as a direct test."""

from reconcile.decisions import Policy, Situation
from reconcile.facts import Facts, Send, Verdict


def test_a_repeat_is_not_sent_if_it_could_land_after_its_key_is_forgotten():
    policy = Policy(dedupes_for=60, lookup_lag=30, deadline=10, lookup_after=(5, 60), has_lookup=True)
    facts = Facts(sends=[Send(1000, 1010, Verdict.UNCLEAR, keyed=True)], lookups=1)
    assert [Situation(facts, policy, "r", now).decide().step for now in (1019, 1021)] == ["send", "lookup"]
