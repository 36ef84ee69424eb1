from argparse import ArgumentParser, ArgumentTypeError, Namespace
from datetime import datetime, timedelta

from django.core.management.base import CommandError, OutputWrapper

from reconcile.access import audit_trail
from reconcile.db import clock
from reconcile.models.installation import UpkeepEntry
from reconcile.restores import detection, failover, recovery

WHAT_NEXT = """Stop the old database's workers, then run one of:
  reconcile restore confirm [--backup-time TIME]   it was restored, and later commits are lost
  reconcile restore confirm --nothing-lost         it was moved or upgraded with every commit
  reconcile restore confirm --copy                 it is a copy for another environment"""


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("action", choices=["status", "declare", "confirm"], nargs="?", default="status")
    kind = parser.add_mutually_exclusive_group()
    kind.add_argument(
        "--backup-time", type=_moment, metavar="TIME", help="when the backup began; earlier is safe"
    )
    kind.add_argument("--nothing-lost", action="store_true", help="the database has every commit")
    kind.add_argument("--copy", action="store_true", help="never send or look up the work that is here")
    parser.add_argument(
        "--look-first-hours",
        type=_hours,
        default=recovery.LOOK_FIRST_FOR,
        metavar="N",
        help="how long new work may repeat forgotten work, so is looked up before it is sent (default 1)",
    )
    parser.add_argument("--actor", default=audit_trail.shell_user(), help="who to record")


def _moment(text: str) -> datetime:
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        moment = None
    if moment is None or moment.tzinfo is None:
        raise ArgumentTypeError(f"{text!r} is not a time with a zone, such as 2026-03-01T02:00Z")
    return moment


def _hours(text: str) -> timedelta:
    if not 0 <= float(text) <= 24 * 365:
        raise ArgumentTypeError("give from 0 to 8760 hours")
    return timedelta(hours=float(text))


def run(options: Namespace, out: OutputWrapper) -> None:
    if options.action != "confirm" and (options.backup_time or options.nothing_lost or options.copy):
        raise CommandError("--backup-time, --nothing-lost and --copy go with `restore confirm`.")
    actor = options.actor or audit_trail.shell_user()
    if options.action == "status":
        _status(out)
    elif options.action == "declare":
        recovery.declare(actor)
        out.write(f"All calls are held.\n{WHAT_NEXT}")
    elif options.nothing_lost:
        recovery.confirm_move(actor)
        out.write("Calls go on. No work was put in doubt.")
    elif options.copy:
        count = recovery.confirm_copy(actor)
        out.write(f"{count:,} copied stages will never be sent or looked up. New work runs as usual.")
    else:
        count = recovery.confirm_restore(actor, options.backup_time, options.look_first_hours)
        out.write(f"{count:,} stages may have been sent since the backup. None is sent unless that is safe.")
        _status(out)


def _status(out: OutputWrapper) -> None:
    if held := recovery.hold():
        why = f"{held.reason} {failover.why_held(held)}".strip()
        raise CommandError(f"All calls are held since {_text(held.since)}. {why}\n{WHAT_NEXT}")
    out.write("No restore is waiting.")
    if warning := detection.warning():
        out.write(f"{warning} {detection.ADVICE}")
    if (period := recovery.looking_first()) and period.until and period.until > clock.now():
        out.write(f"Work started before {_text(period.until)} is treated as perhaps sent already.")
    for entry in UpkeepEntry.objects.filter(action__endswith="_confirmed").order_by("-id")[:1]:
        out.write(f"Last confirmed at {_text(entry.at)} by {entry.actor}: {entry.summary}")


def _text(moment: datetime) -> str:
    return moment.isoformat(timespec="seconds")
