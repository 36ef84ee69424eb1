"""A fault as it is reported: with its place, and the chain that leads to it."""

import ast
from collections import defaultdict
from dataclasses import dataclass
from itertools import groupby

from reconcile.review.code import files
from reconcile.review.code.analysis import Analysis, route_in
from reconcile.review.code.faults import RULES, Fault
from reconcile.review.code.graph import Site
from reconcile.review.code.syntax import inside
from reconcile.review.code.values import Code, Frame


@dataclass
class Step:
    path: str
    line: int
    function: str
    text: str


@dataclass
class Finding:
    rule: str
    requirement: str
    path: str
    line: int
    message: str
    fix: str
    chain: list[Step]
    other_chains: list[list[Step]]  # Where more than one cause meets the same call.


def of(analysis: Analysis, faults: list[Fault]) -> list[Finding]:
    """A call that is under several transactions, say, is one finding with several chains."""
    groups = defaultdict(list)
    for fault in sorted(faults, key=lambda each: (len(each.route), each.message)):
        groups[fault.rule, fault.requirement, fault.code.node, fault.is_mended_at_cause and id(fault)].append(
            fault
        )
    found = [_finding(analysis, each) for each in groups.values()]
    return sorted(found, key=lambda each: (each.path, each.line, each.rule, each.message))


def _finding(analysis: Analysis, faults: list[Fault]) -> Finding:
    first = faults[0]
    requirement = first.requirement or RULES[first.rule].requirement
    path, line = files.shown(first.code.frame.scope.path), first.code.node.lineno
    chain, *others = (_steps(_chain(analysis, fault)) for fault in faults)
    return Finding(first.rule, requirement, path, line, first.message, first.fix, chain, others)


def _chain(analysis: Analysis, fault: Fault) -> list[tuple[Code, str]]:
    """From the nearest entry point, where one is seen, to the call."""
    top = fault.route[0].frame if fault.route else fault.code.frame
    above = route_in(analysis.reachable, top)
    chain = [(site.code, _what(site)) for site in fault.route] or [(fault.code, "is where the fault stands")]
    if fault.cause:
        holders = (n for n, site in enumerate(fault.route) if _holds(site.frame, fault.cause.code))
        chain.insert(next(holders, 0), fault.cause)
    chain[:0] = [(site.code, _what(site)) for site in above]
    start = above[0].frame if above else top
    if kind := analysis.kind_of(start):
        chain.insert(0, (Code(start.scope.node, start), f"{kind} {start.scope.short_name}"))
    return chain


def _holds(frame: Frame, code: Code) -> bool:
    return code.frame == frame or code.node in inside(frame.scope.decorators, ast.AST)


def _what(site: Site) -> str:
    if site.enqueue:
        return f"queues {site.enqueue.job.name if site.enqueue.job else 'a job'}"
    return f"calls {site.outside.name if site.outside else called(site)}"


def called(site: Site) -> str:
    """The names alone, since a call's arguments may hold a secret."""
    names, node = [], site.node.func
    while isinstance(node, ast.Attribute | ast.Call | ast.Subscript):
        names.append(
            f".{node.attr}"
            if isinstance(node, ast.Attribute)
            else "()"
            if isinstance(node, ast.Call)
            else "[]"
        )
        node = node.func if isinstance(node, ast.Call) else node.value
    return getattr(node, "id", "(...)") + "".join(reversed(names))


def _steps(chain: list[tuple[Code, str]]) -> list[Step]:
    """One for each line."""
    lines = groupby(chain, lambda each: (each[0].frame.scope.path, each[0].node.lineno))
    found = []
    for (path, line), said in lines:
        codes, texts = zip(*said, strict=True)
        found.append(Step(files.shown(path), line, codes[-1].frame.scope.name, "; ".join(texts)))
    return found
