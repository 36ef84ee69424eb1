"""Comments such as `# reconcile: ignore[no_timeout] The proxy ends it after 5 s.`"""

import ast
import re
import tokenize
from collections.abc import Iterator
from contextlib import suppress
from io import BytesIO
from pathlib import Path

from reconcile.review.code import files
from reconcile.review.code.faults import RULES, Fault
from reconcile.review.code.project import Project, Skipped
from reconcile.review.code.values import Code

_COMMENT = re.compile(r"#\s*reconcile:\s*ignore\b(?:\[(?P<rules>[^]]*)\])?(?P<reason>[^#]*)")


class Silences:
    def __init__(self, project: Project) -> None:
        self._rules: dict[tuple[Path, int], set[str]] = {}
        self.faulty: list[Skipped] = []  # Comments that silence nothing, each with why.
        for path, source in project.sources.items():
            for line, comment in _comments(source) if b"reconcile:" in source else ():
                self._note(path, line, comment)

    def _note(self, path: Path, line: int, comment: re.Match[str]) -> None:
        rules = set(re.findall(r"[^\s,]+", comment["rules"] or ""))
        if not rules or rules - RULES.keys():
            why = f"name its rules in brackets, from: {', '.join(RULES)}"
        elif not re.search(r"\w", comment["reason"]):
            why = "give a reason after the brackets"
        else:
            self._rules.setdefault((path, line), set()).update(rules)
            return
        self.faulty.append(Skipped(files.shown(path), line, f"This comment silences nothing: {why}."))

    def cover(self, fault: Fault) -> bool:
        return any(self._covers(fault.rule, code) for code in fault.places)

    def _covers(self, rule: str, code: Code) -> bool:
        """An expression is covered from any of its lines, and a statement from its first."""
        node, frame = code
        first = min(each.lineno for each in (node, *getattr(node, "decorator_list", [])))
        last = node.end_lineno if isinstance(node, ast.Call) else node.lineno
        return any(
            rule in self._rules.get((frame.scope.path, n), ()) for n in range(first, (last or first) + 1)
        )


def _comments(source: bytes) -> Iterator[tuple[int, re.Match[str]]]:
    """Each with the line that it is about: its own, or the next line of code if it stands alone."""
    alone: list[re.Match[str]] = []
    with suppress(tokenize.TokenError, SyntaxError):
        for token in tokenize.tokenize(BytesIO(source).readline):
            if token.type == tokenize.COMMENT and (found := _COMMENT.search(token.string)):
                if token.line.lstrip().startswith("#"):
                    alone.append(found)
                else:
                    yield token.start[0], found
            elif token.type != tokenize.COMMENT and token.string.strip():
                yield from ((token.start[0], each) for each in alone)
                alone = []
