"""Each rule is a function that takes an `Analysis` and yields each `Fault`."""

from collections.abc import Iterator

from reconcile.review.code.analysis import Analysis
from reconcile.review.code.faults import Fault
from reconcile.review.code.rules import (
    fresh_key,
    no_timeout,
    redelivery,
    timeout_as_failure,
    transactions,
    unbounded,
    unsafe_retry,
)

_ALL = (
    no_timeout.find,
    transactions.find_calls,
    transactions.find_enqueues,
    unsafe_retry.find,
    fresh_key.find,
    timeout_as_failure.find,
    timeout_as_failure.find_in_lookups,
    redelivery.find,
    unbounded.find,
)


def faults(analysis: Analysis) -> Iterator[Fault]:
    """Each once, by the shortest route from its cause."""
    seen = set()
    for find in _ALL:
        for fault in find(analysis):
            identity = fault.rule, fault.code.node, fault.cause and fault.cause.code.node
            if identity not in seen:
                seen.add(identity)
                yield fault
