"""What a value is put together from, such as the headers of a request or the options of a session."""

import ast
from collections import defaultdict, deque
from collections.abc import Iterator

from reconcile.review.code import constants
from reconcile.review.code.analysis import Analysis, remembered
from reconcile.review.code.graph import Site
from reconcile.review.code.syntax import arguments, last_name, root_name
from reconcile.review.code.values import Code, Frame

_AT_MOST = 300
_CHANGE_THEIR_OBJECT = {"update", "setdefault", "add_header", "mount"}


def of_call(analysis: Analysis, site: Site) -> Iterator[Code]:
    """Each piece of syntax that goes into a call, or into the object on which it is made."""
    yield site.code
    given = [*arguments(site.node), getattr(site.node.func, "value", site.node.func)]
    level = [Code(each, site.frame) for each in given]
    for layer in site.inner:  # A helper that is handed the call may add to its keywords.
        keywords = layer.node.keywords if layer.part == "call" else []
        level += [Code(each.value, layer.frame) for each in keywords if not each.arg]
        yield from [layer.code] * bool(keywords)
    yield from of(analysis, level)


def of(analysis: Analysis, starts: list[Code]) -> Iterator[Code]:
    """The nearest first, and no more than `_AT_MOST`."""
    waiting = deque(starts)
    seen: set[object] = set()
    while waiting and len(seen) < _AT_MOST:
        code = node, frame = waiting.popleft()
        identity = (frame, node.id) if isinstance(node, ast.Name) else node
        if identity not in seen and not isinstance(node, ast.Constant | ast.expr_context):
            seen.add(identity)
            yield code
            waiting += [*(Code(each, frame) for each in ast.iter_child_nodes(node)), *_behind(analysis, code)]


def _behind(analysis: Analysis, code: Code) -> Iterator[Code]:
    node, frame = code
    if isinstance(node, ast.Name | ast.Attribute) and last_name(node) not in ("self", "cls"):
        assigned = constants.assigned(analysis.names, code, ("assigned", "entered"))
        # A reply is not made of what was sent.
        yield from (each for each in assigned if not analysis.graph.goes_outside(each))
        for home in dict.fromkeys([frame, *(each.frame for each in assigned)]):
            yield from _changes(analysis, home).get(last_name(node), ())
    called = analysis.names.function(node.func if isinstance(node, ast.Call) else node, frame)
    if called and (isinstance(node, ast.Call) or called.scope.is_property):
        yield from (Code(each, called) for each in called.scope.returns if not _passes_on(each))


def _passes_on(returned: ast.expr) -> bool:
    """What a wrapper gives back from `function(*args, **kwargs)` is not made of those arguments."""
    return isinstance(returned, ast.Call) and any(isinstance(each, ast.Starred) for each in returned.args)


@remembered
def _changes(analysis: Analysis, frame: Frame) -> dict[str, list[Code]]:
    """By the name of an object: assignments to its items and attributes, and calls that add to it."""
    found = defaultdict(list)
    for store in frame.scope.stores:
        found[root_name(store.targets[0])].append(Code(store, frame))
    for call, _ in frame.scope.calls:
        if last_name(call) in _CHANGE_THEIR_OBJECT:
            found[root_name(call.func)].append(Code(call, frame))
    return found


def labelled(analysis: Analysis, code: Code) -> Iterator[tuple[str, Code]]:
    """The values that this one node gives a name: as keywords, entries, items or headers."""
    node, frame = code
    pairs: list[tuple[object, ast.expr]] = []
    match node:
        case ast.Call(args=[label, value]) if last_name(node) in ("setdefault", "add_header"):
            pairs = [(analysis.literal(label, frame), value)]
        case ast.Call():
            pairs = [(each.arg, each.value) for each in node.keywords]
        case ast.Dict():
            pairs = [(analysis.literal(k, frame), v) for k, v in zip(node.keys, node.values, strict=True)]
        case ast.Assign(targets=[ast.Subscript(slice=label)]):
            pairs = [(analysis.literal(label, frame), node.value)]
        case ast.Assign(targets=[ast.Attribute(attr=name)]):
            pairs = [(name, node.value)]
    yield from ((name.lower(), Code(value, frame)) for name, value in pairs if isinstance(name, str))
