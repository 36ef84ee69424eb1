"""One way in which work could be lost or repeated."""

from dataclasses import dataclass

HIGH, MEDIUM, LOW = SEVERITIES = ("high", "medium", "low")


@dataclass
class Risk:
    code: str
    severity: str
    subject: str  # An operation, "operation.stage", a provider, a team or a lane.
    summary: str
    evidence: list[str]  # Files and lines, or ids.
    fix: str


def span(seconds: float) -> str:
    for unit, size in (("d", 86_400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{round(seconds / size, 1):g} {unit}"
    return f"{round(seconds, 2):g} s"
