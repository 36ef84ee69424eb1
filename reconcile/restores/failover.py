"""Going on by itself after a failover, where the host has chosen that. When in doubt, the hold stays.

docs/running/failovers.md gives the argument for each condition, and its limits.
"""

from contextlib import suppress
from datetime import datetime, timedelta
from typing import NamedTuple

from reconcile import conf, db
from reconcile.core.reasons import _
from reconcile.core.states import Lane
from reconcile.db import clock
from reconcile.engine import unended_sends
from reconcile.errors import Refused
from reconcile.models import Pause, Worker
from reconcile.models.installation import Installation, Witness
from reconcile.restores import detection, fingerprint, holds, recovery, witness

ACTOR = "automatic"
EAGER_FOR = timedelta(seconds=30)  # A new hold is judged several times a second, and then in each sweep.


class Verdict(NamedTuple):
    why_held: str = ""  # Empty if calls may go on.
    lost_since: datetime | None = None  # Set if they go on cautiously.
    calls_ended_at: datetime | None = None


def before_beat(name: str, now: datetime) -> None:
    """A heartbeat is an idle worker's last commit, and the next one overwrites it."""
    if conf.failover().is_automatic:
        detection.check(afresh=True)
        witness.note_beat(name, now)


def go_on() -> bool:
    """True if it is worth asking again soon."""
    if not conf.failover().is_automatic or not (held := holds.current()):
        return False
    detection.check()
    state = recovery.state_of(held)  # Read first, so that whatever changes after the verdict voids it.
    verdict = judge(held)
    if verdict.why_held:
        return clock.now() < held.since + EAGER_FOR
    with suppress(Refused):  # Another worker was quicker, or there is news.
        if verdict.lost_since:
            period, ended = timedelta(seconds=conf.failover().look_first_for), verdict.calls_ended_at
            recovery.confirm_restore(ACTOR, verdict.lost_since, period, state=state, doubted_since=ended)
        else:
            recovery.confirm_move(ACTOR, state=state)
    return False


def why_held(held: Pause) -> str:
    """Why calls have not gone on by themselves. Empty where the host has not chosen that they may."""
    return judge(held).why_held if conf.failover().is_automatic else ""


def judge(held: Pause) -> Verdict:
    if held.actor or recovery.declarations().filter(at__gte=held.since).exists():
        return Verdict(_("A restore was declared, or a process found a commit lost after calls had gone on."))
    marks, promotion = fingerprint.read(), db.dialect().promotion()
    is_next = fingerprint.timelines_moved(Installation.objects.get().marks, marks) == 1
    # A hold that the standby inherited has another reason.
    is_a_failover = is_next and held.reason == fingerprint.OTHER_TIMELINE
    if not (promotion and is_a_failover) or detection.is_of_another_environment():
        return Verdict(
            _("The database is not a streaming standby, just promoted, of the one last confirmed.")
        )
    reports = {row.process: row for row in Witness.objects.filter(database=fingerprint.digest(marks))}
    if not (workers := _workers_at(promotion.last_commit_at)):
        return Verdict(_("No worker lived through the change."))
    options, doubt = conf.failover(), _doubt_that_nothing_was_lost(workers, reports)
    if options.loses_no_commit and not doubt:
        return Verdict()
    if not options.confirm_cautiously:
        return Verdict(doubt)
    return _cautiously(held, promotion.last_commit_at, workers, reports)


def _workers_at(moment: datetime) -> list[str]:
    """Each process that was alive at the last commit that survived."""
    alive = Worker.objects.filter(started_at__lte=moment, alive_until__gt=moment).exclude(lane=Lane.REMOTE)
    return sorted({row.name.rpartition("/")[0] for row in alive})


def _absent(name: str) -> str:
    return _("The worker %(name)s has not reached this database, and may still use the old one.", name=name)


def _doubt_that_nothing_was_lost(workers: list[str], reports: dict[str, Witness]) -> str:
    for name, report in sorted(reports.items()):
        if report.finding == Witness.Finding.LOST:
            return _("The process %(name)s finds that one of its commits was lost.", name=name)
    for name in workers:
        if name not in reports:
            return _absent(name)
        if reports[name].finding != Witness.Finding.KEPT:
            return _(
                "The worker %(name)s cannot show that the old primary waited for this standby.", name=name
            )
    return ""


def _cautiously(
    held: Pause, last_commit_at: datetime, workers: list[str], reports: dict[str, Witness]
) -> Verdict:
    """A lookup that overtook a forgotten call would prove it absent, so every such call must have ended."""
    now = clock.now()

    def has_ended(name: str, began: datetime) -> bool:
        return unended_sends.is_running(name, began.timestamp(), now.timestamp()) is False

    for name in workers:  # A row's `started_at` may be that of an earlier process with the same name.
        if name not in reports and not has_ended(name, last_commit_at):
            return Verdict(_absent(name))
    calls_ended_at = max([held.since, *(report.at for report in reports.values())]) + holds.longest_call()
    calling = any(row.may_be_calling and not has_ended(name, row.at) for name, row in reports.items())
    if calling or now < calls_ended_at:
        return Verdict(_("The cautious confirmation is made by itself once the calls in flight have ended."))
    return Verdict("", min(last_commit_at, held.since), calls_ended_at)  # The old clock may have been ahead.
