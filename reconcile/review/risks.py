"""One way in which work could be lost or repeated."""

import math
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


def span(seconds: float, *, at_most: bool = False) -> str:
    """What was declared is given exactly. With `at_most` it is a total, and is rounded up."""
    for pattern, size in ((_("%(count)g d"), 86_400), (_("%(count)g h"), 3600), (_("%(count)g min"), 60)):
        tenths = round(10 * seconds / size, 9)
        if tenths >= 20 and (at_most or tenths % 1 == 0):
            return pattern % {"count": math.ceil(tenths) / 10}
    return _("%(count)g s") % {"count": math.ceil(round(100 * seconds, 9)) / 100 if at_most else seconds}
