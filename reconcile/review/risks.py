"""One way in which work could be lost or repeated."""

from dataclasses import dataclass

from django.utils.translation import gettext as _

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
    for pattern, size in ((_("%(count)g d"), 86_400), (_("%(count)g h"), 3600), (_("%(count)g min"), 60)):
        if seconds >= 2 * size:
            return pattern % {"count": round(seconds / size, 1)}
    return _("%(count)g s") % {"count": round(seconds, 2)}
