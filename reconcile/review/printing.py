"""The review as text for a terminal."""

from collections.abc import Iterator
from typing import Any

from reconcile.review.coverage import NAMES
from reconcile.review.report import Review


def as_text(review: Review) -> str:
    # A check's sentence may quote a customer, whose text must not drive the terminal.
    return "\n".join("".join(char if char.isprintable() else " " for char in line) for line in _lines(review))


def by_status(stage: dict[str, Any]) -> dict[str, list[str]]:
    """The names of the stage's drills, for each status that any of them has."""
    groups: dict[str, list[str]] = {"failed": [], "unverified": [], "passed": [], "not_run": []}
    for test, status in stage["drills"].items():
        if status in groups:
            groups[status].append(NAMES.get(test, test))
    return {status: names for status, names in groups.items() if names}


def traced(operation: dict[str, Any]) -> list[dict[str, Any]]:
    return [*operation["stages"], *operation["undos"]]


def _lines(review: Review) -> Iterator[str]:
    for operation in review.operations:
        yield f"{operation['name']} v{operation['version']}, owned by {operation['team']}"
        for stage in traced(operation):
            yield f"  {stage['name']}  ({stage['place']})"
            yield from (f"    {step:<11} {text}" for step, text in stage["trace"].items())
            drills = by_status(stage)
            said = [f"{status.replace('_', ' ')}: {', '.join(drills[status])}" for status in drills]
            yield f"    {'drills':<11} {'; '.join(said) or 'none applies'}"
        yield ""
    for risk in review.risks:
        yield f"{risk.severity.upper()}  {risk.subject}  [{risk.code}]"
        yield f"    {risk.summary}"
        yield from (f"    - {item}" for item in risk.evidence)
        yield f"    Fix: {risk.fix}"
        yield ""
    yield from review.left_out
    counts = ", ".join(f"{count} {severity}" for severity, count in review.counts.items())
    yield f"Operations: {len(review.operations)}. Risks: {counts}."
