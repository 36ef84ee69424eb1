"""Telling the faults that a change introduces from those that it only moves."""

import ast
from collections import Counter
from collections.abc import Callable, Hashable

from reconcile.review.code.faults import Fault
from reconcile.review.code.syntax import as_written, last_name


def introduced(before: list[Fault], after: list[Fault]) -> list[Fault]:
    """Each earlier fault accounts for one later one: the most alike that is left."""
    for likeness in (_untouched, _moved, _edited, _renamed):
        before, after = _unmatched(before, after, likeness), _unmatched(after, before, likeness)
    return after


def _unmatched(these: list[Fault], others: list[Fault], likeness: Callable[[Fault], Hashable]) -> list[Fault]:
    left = Counter((each.rule, likeness(each)) for each in others)
    found = []
    for fault in these:
        key = fault.rule, likeness(fault)
        left[key] -= 1
        if left[key] < 0:
            found.append(fault)
    return found


def _text(fault: Fault) -> str:
    node = fault.code.node
    return as_written(node) if isinstance(node, ast.expr) else type(node).__name__


def _functions(fault: Fault) -> tuple[str, str]:
    cause = fault.cause.code.frame.scope.short_name if fault.cause else ""
    return fault.code.frame.scope.short_name, cause


def _untouched(fault: Fault) -> Hashable:
    return fault.code.frame.scope.name, _functions(fault), _text(fault)


def _moved(fault: Fault) -> Hashable:
    return _functions(fault), _text(fault)


def _edited(fault: Fault) -> Hashable:
    return fault.code.frame.scope.path, _functions(fault), last_name(fault.code.node)


def _renamed(fault: Fault) -> Hashable:
    return _text(fault)
