"""Guards of the real code, each of which can be taken out for a while. Some history must then fail.

Each condition of a proof is one, so a new condition needs a seed before the tests pass again.
"""

import json
from collections.abc import Callable
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from unittest.mock import patch

from operations.refund import stages as refund
from reconcile.cases import lifecycle
from reconcile.core import abandoned, proofs, rules
from reconcile.core.facts import AttemptResult, Facts, PossibleSend
from reconcile.core.situation import Situation
from reconcile.engine import accounts, batch, evidence, family, own_code, redo, rounds, start, undos
from reconcile.proposals import execution
from reconcile.worker.call_guard import CallGuard

SEEDS = Path(__file__).with_name("seeds.json")

# Without one of the other rules, a later one seldom gives a state that is less safe.
RULES = ("done", "unknown", "refusal_unchecked", "missing")


@dataclass(eq=False)
class Guard:
    name: str
    removed: Callable  # Returns a context manager.
    in_a_proof: bool = False
    rule: Callable | None = None
    suits: Callable | None = None  # Of a history that has been run: whether it may have needed the guard.

    @property
    def is_watched(self):
        """Whether `deciding` can tell that a history met it."""
        return self.in_a_proof or self.rule is not None


def _without(conditions, unwanted):
    return tuple(condition for condition in conditions if condition is not unwanted)


def _conditions():
    # No history runs a protected function. tests/protection/test_safety.py fails without this condition.
    for condition in _without(proofs.COMMON, proofs.nothing_else_was_done):
        removed = partial(patch.object, proofs, "COMMON", _without(proofs.COMMON, condition))
        yield Guard(f"every proof: {condition.__name__}", removed, in_a_proof=True)
    for proof in proofs.PROOFS:
        for condition in proof.conditions:
            weaker = proof._replace(conditions=_without(proof.conditions, condition))
            changed = [weaker if other is proof else other for other in proofs.PROOFS]
            removed = partial(patch.object, proofs, "PROOFS", changed)
            yield Guard(f"proof {proof.name}: {condition.__name__}", removed, in_a_proof=True)


def _rule(name):
    rule = getattr(rules, name)
    rest = list(_without(rules.RULES, rule))
    return Guard(f"rule: {name}", partial(patch.object, rules, "RULES", rest), rule=rule)


def _misread(name, value, suits):
    """The engine takes a declaration to be something else."""
    make = Situation.__init__

    def misread(situation, *arguments, **options):
        make(situation, *arguments, **options)
        policy = situation.policy
        if getattr(policy, name) is not None:
            situation.policy = replace(policy, **{name: value})

    return Guard(f"declaration: {name}", partial(patch.object, Situation, "__init__", misread), suits=suits)


def _taken_as_unsent(mistaken):
    conclude = PossibleSend.conclude
    return lambda send, verdict: conclude(send, AttemptResult.NOT_SENT if verdict == mistaken else verdict)


def _always_final():
    learn = Facts.learn
    return lambda *arguments, **options: learn(*arguments, **options | {"final": True})


def _release_when_unknown(change):
    refund.follow_provider(replace(change, state="failed") if change.state == "unknown" else change)


def _forgetting_run_at():
    rows = start._stage_rows
    return lambda *arguments: [row | {"known": {}} for row in rows(*arguments)]


def _in_any_account():
    find = evidence.find_stages
    return lambda *arguments: find(*arguments[:3])


def _replaced(name, owner, attribute, stand_in, suits=None):
    return Guard(name, partial(patch.object, owner, attribute, stand_in), suits=suits)


def _saw(*events):
    return lambda ending: all(ending.seen[event] for event in events)


GUARDS = [
    *_conditions(),
    *map(_rule, RULES),
    _misread("dedupes_for", 1e12, _saw("lost reply")),
    _misread("lookup_lag", 0, _saw("slow request")),
    _misread("retention", None, _saw("effect forgotten")),
    _misread("errors_stay_open", False, _saw("error finished late")),
    _replaced("declaration: failures_are_final", Facts, "learn", _always_final(), _saw("failed, then done")),
    _replaced("a lapsed lease is unknown", PossibleSend, "conclude", _taken_as_unsent(AttemptResult.LAPSED)),
    _replaced(
        "an unclear reply is unknown", PossibleSend, "conclude", _taken_as_unsent(AttemptResult.UNCLEAR)
    ),
    _replaced("the last check of the lease", CallGuard, "time_left", lambda line: 1.0, _saw("overtaken")),
    _replaced("adopted work needs a proposal", Situation, "needs_a_proposal", False, _saw("adoption")),
    _replaced("each concern has a case", lifecycle, "_is_news", lambda change: False),
    _replaced("a withdrawn proposal ends", execution, "end", lambda *_, **__: None, _saw("withdraw")),
    _replaced("a restore puts open work in doubt", redo, "doubt_restored", lambda *_: None, _saw("restore")),
    _replaced(
        "an unknown refund keeps its hold",
        refund.pay,
        "on_change_function",
        _release_when_unknown,
        _saw("refund"),
    ),
    _replaced("flows: scheduled work stays scheduled", start, "_stage_rows", _forgetting_run_at()),
    _replaced(
        "flows: other input takes a fresh key", rounds, "take_fresh_key", lambda *_: None, _saw("amend")
    ),
    _replaced("flows: later stages are undone first", undos, "in_the_way", lambda *_: (), _saw("abandoned")),
    _replaced(
        "flows: what is not undone has a case",
        abandoned,
        "reconsider",
        lambda _, decision: decision,
        _saw("abandoned"),
    ),
    _replaced(
        "flows: a parent waits for its children", family, "tally", lambda stage: "done", _saw("children")
    ),
    _replaced("flows: a child tells its parent", batch, "tell_parents", lambda *_: set(), _saw("children")),
    _replaced("bugs: no write has left", own_code, "no_write_left", lambda made: True, _saw("bug after")),
    _replaced(
        "accounts: only unsent work moves",
        accounts,
        "_never_arrived",
        lambda stage: True,
        _saw("account changes"),
    ),
    _replaced(
        "accounts: an event stays in its account",
        evidence,
        "find_stages",
        _in_any_account(),
        _saw("another account's webhook"),
    ),
]


@contextmanager
def deciding(wanted):
    """Collects the rules that applied, and the conditions that changed the label of some redo."""
    found, assess = set(), proofs.assess

    def watched_rule(rule, situation):
        if decision := rule(situation):
            found.update(guard for guard in wanted if guard.rule is rule)
        return decision

    def watched(situation):
        answer = assess(situation)
        for guard in wanted:
            if guard.in_a_proof and guard not in found:
                with guard.removed():
                    if assess(situation) != answer:
                        found.add(guard)
        return answer

    watched_rules = [partial(watched_rule, rule) for rule in rules.RULES]
    with patch.object(proofs, "assess", watched), patch.object(rules, "RULES", watched_rules):
        yield found


def known_seeds():
    return json.loads(SEEDS.read_text())


def keep_seeds(seeds):
    lines = [f"  {json.dumps(guard.name)}: {seeds[guard.name]}" for guard in GUARDS if guard.name in seeds]
    SEEDS.write_text("{\n" + ",\n".join(lines) + "\n}\n")
