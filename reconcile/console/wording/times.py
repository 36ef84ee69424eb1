"""Times as the viewer reads them."""

from datetime import datetime

from django.utils import timezone
from django.utils.translation import gettext as _


def local(moment: datetime) -> datetime:
    if timezone.is_naive(moment):
        moment = moment.replace(tzinfo=timezone.get_default_timezone())
    return timezone.localtime(moment)


def exact(moment: datetime) -> str:
    return f"{local(moment):%Y-%m-%d %H:%M:%S %Z}"


def span(seconds: float) -> str:
    """Hours and days are given to the nearest half."""
    seconds = abs(seconds)
    if seconds < 60:
        return _("%d s") % seconds
    if seconds < 3600:
        return _("%d min") % (seconds // 60)
    if seconds < 2 * 86_400:
        return _("%(count)g h") % {"count": round(seconds / 1800) / 2}
    return _("%(count)g days") % {"count": round(seconds / 43_200) / 2}


def declared(seconds: float) -> str:
    """A provider's promise is not rounded, because a redo's safety rests on it."""
    for pattern, size, least in ((_("%d days"), 86_400, 2), (_("%d h"), 3600, 1), (_("%d min"), 60, 1)):
        if seconds >= least * size and seconds % size == 0:
            return pattern % (seconds // size)
    return _("%(count)g s") % {"count": seconds}


def latency(ms: float) -> str:
    return f"{ms:,.0f} ms" if ms < 1000 else f"{ms / 1000:,.1f} s"


def relative(moment: datetime, now: float) -> str:
    ahead = moment.timestamp() - now
    if -5 < ahead < 1:
        return _("just now")
    return (_("in %s") if ahead > 0 else _("%s ago")) % span(ahead)


def due(at: float, now: float) -> str:
    """When something that has yet to happen will."""
    return _("in %s") % span(at - now) if at - now >= 1 else _("as soon as a call can be made")
