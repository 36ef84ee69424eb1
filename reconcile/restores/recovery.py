"""Going on after a restore, a move or a copy. Every call is held until one of them is confirmed.

Each confirmation lifts the hold last, so one that is cut short is simply run again.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime, timedelta
from itertools import chain

from django.db import transaction
from django.db.models import Q, QuerySet

from reconcile.access import audit_trail
from reconcile.core import registry, watched
from reconcile.core.identity import digest_of
from reconcile.core.reasons import _
from reconcile.core.states import Source, State
from reconcile.db import clock, queries
from reconcile.engine import redo
from reconcile.engine.batch import EvidenceKind, locked_batch
from reconcile.engine.timeouts import expire_lease
from reconcile.errors import Refused
from reconcile.models import Attempt, OperationRecord, Pause, Stage
from reconcile.models.cases import Case
from reconcile.models.installation import Installation, UpkeepEntry
from reconcile.restores import detection, fingerprint, holds

CHUNK = 200
LOOK_FIRST_FOR = timedelta(hours=1)
COPIED = "copied"  # The handler of copied stages. No release has it, so none claims, looks up or redoes them.
LOST_A_COMMIT = _("A process has found that a commit was lost. Give the time since which commits are lost.")
_OVERTAKEN = _("The database changed again, or the hold was lifted, during this confirmation.")


def hold() -> Pause | None:
    """The hold on all calls, after a fresh look at the database."""
    detection.forget()
    detection.check()
    return holds.current()


def state_of(held: Pause) -> str:
    """What a confirmation is about. It changes if the database does, or if another restore is declared."""
    marks, declared = fingerprint.digest(fingerprint.read()), declarations().count()
    return digest_of(repr((held.id, held.since.timestamp(), marks, detection.environment(), declared)))


def declarations() -> QuerySet[UpkeepEntry]:
    return UpkeepEntry.objects.filter(action="restore_declared")


def refuse_while_held() -> None:
    """Call this before any erasure. An unconfirmed copy may still share its original's files."""
    if hold():
        raise Refused("Nothing is erased while a restore or a copy waits. See `reconcile restore status`.")


def looking_first() -> Pause | None:
    return Pause.objects.filter(scope=Pause.Scope.LOOK_FIRST).first()


def declare(actor: str) -> None:
    """For a restore that leaves no sign, such as a snapshot of the disk."""
    with transaction.atomic():
        holds.lock()
        holds.begin(_("A restore was declared."), actor)
        audit_trail.record_upkeep("restore_declared", actor, "All calls are held.")


def confirm_restore(
    actor: str,
    backup_at: datetime | None = None,
    look_first_for: timedelta = LOOK_FIRST_FOR,
    *,
    state: str = "",
    doubted_since: datetime | None = None,
) -> int:
    """Put in doubt whatever could have been sent since the backup. Returns how many stages that is.

    With the `state` of a hold, it is refused unless that is still the state. Stages that were put in doubt
    after `doubted_since` are left as they are, since several workers may confirm at once.
    """
    held = _held(same_environment=True)
    state = state or state_of(held)
    if backup_at is None and held.actor:
        raise Refused("Give --backup-time. Workers may have run since a restore that nothing noticed.")
    if backup_at is not None and backup_at > held.since:
        raise Refused(f"The backup cannot be later than the restore, at {held.since:%Y-%m-%d %H:%M:%S %Z}.")
    since, earlier = backup_at or last_known_send(), looking_first()
    if earlier and earlier.until and earlier.until > since:
        since = min(since, earlier.since)
    count, in_doubt = 0, (_could_have_been_sent(), _cancelled_since(since))
    for ids in chain(*(queries.id_chunks(found, CHUNK) for found in in_doubt)):
        with locked_batch() as batch:
            stages = batch.lock_stages(ids)
            if holds.current() != held:  # Another confirmation has ended, and these may be under way.
                raise Refused(_OVERTAKEN)
            for stage in stages:
                if stage.definition and stage.state != State.DONE:
                    doubt = stage.facts.restored
                    if not (doubt and doubted_since and doubt.until >= doubted_since.timestamp()):
                        redo.doubt_restored(batch, stage, since.timestamp())
                    count += 1
    with _while_still(state):
        # The pause stays for ever: older work that is sent later, such as a redo, is looked up too.
        Pause.objects.filter(scope=Pause.Scope.LOOK_FIRST).delete()
        until = clock.now() + look_first_for
        if earlier and earlier.until:  # What an earlier restore forgot may still be started again.
            until = max(until, earlier.until)
        Pause.objects.create(scope=Pause.Scope.LOOK_FIRST, actor=actor[:200], since=since, until=until)
        _lift("restore_confirmed", actor, f"{count:,} stages may have been sent since {since.isoformat()}.")
    return count


def has_more_in_doubt_than(most: int, backup_at: datetime) -> bool:
    return (
        sum(found[: most + 1].count() for found in (_could_have_been_sent(), _cancelled_since(backup_at)))
        > most
    )


def confirm_move(actor: str, *, state: str = "") -> None:
    """No commit was lost: an upgrade, a planned move, or a failover to a synchronous standby."""
    held = _held(same_environment=True)
    with _while_still(state or state_of(held)):
        if holds.has_lost_a_commit():
            raise Refused(LOST_A_COMMIT)
        _lift("move_confirmed", actor, f"Nothing was lost. {held.reason}")


def confirm_copy(actor: str) -> int:
    """Keep the copied work to read, and never act on it. Returns how many stages that is."""
    _held(same_environment=False)
    origin = Installation.objects.get().environment
    if origin == detection.environment() == "production":
        raise Refused(
            'A copy of production needs an ENVIRONMENT of its own, such as "staging". Set it first.'
        )
    why = _("This is a copy of %(name)s. The stage is never sent or looked up here.", name=repr(origin))
    count = 0
    for ids in queries.id_chunks(Stage.objects.exclude(handler=COPIED), CHUNK):
        stages = Stage.objects.filter(id__in=ids)
        with transaction.atomic():
            with locked_batch() as batch:
                for stage in batch.lock_stages(stages.exclude(state=State.DONE).values_list("id", flat=True)):
                    batch.drop_grant(stage, why)
                    expire_lease(batch, stage, why)
                    if stage.definition:
                        batch.add_evidence(stage, EvidenceKind.RESTORED, Source.ENGINE, why)
            count += stages.update(handler=COPIED, step="", due_at=None, review_at=None)
            # A stage that this release does not know is still `sending`, and so must keep its lease.
            stages.exclude(state=State.SENDING).update(leased_until=None)
    with transaction.atomic():
        Stage.objects.filter(handler=COPIED, due_at__isnull=False).update(step="", due_at=None)
        Pause.objects.filter(scope=Pause.Scope.LOOK_FIRST).delete()
        _lift("copy_confirmed", actor, f"{count:,} stages of {origin!r} will never be sent or looked up.")
    return count


def _held(*, same_environment: bool) -> Pause:
    held = hold()
    if held is None:
        raise Refused("No restore is waiting. If there was one, run `reconcile restore declare` first.")
    origin = Installation.objects.get().environment
    if same_environment and origin != detection.environment():
        raise Refused(
            f"This database belongs to {origin!r}, and ENVIRONMENT is {detection.environment()!r}. "
            "If it is a copy, confirm with --copy. If it is not, put ENVIRONMENT right."
        )
    return held


@contextmanager
def _while_still(state: str) -> Iterator[None]:
    """The transaction that lifts a hold. It must not lift one that nobody has judged."""
    with transaction.atomic():
        holds.lock()
        held = holds.current()
        if held is None or state_of(held) != state:
            raise Refused(_OVERTAKEN)
        yield


def _lift(action: str, actor: str, summary: str) -> None:
    detection.record()
    holds.end(actor)
    audit_trail.record_upkeep(action, actor, summary)


def last_known_send() -> datetime:
    """No other marker is made under the hold, so the backup is no older than the last of these."""
    return last_send() or Installation.objects.get().recorded_at


def last_send() -> datetime | None:
    """Alerts of the hold are sent in spite of it, and a watched queue goes on running its jobs."""
    of_work = Attempt.objects.exclude(stage__provider=registry.TELLS_OF_A_RESTORE)
    of_work = of_work.exclude(stage__operation__version=watched.VERSION)
    return of_work.order_by("-id").values_list("started_at", flat=True).first()


def _could_have_been_sent() -> QuerySet[Stage]:
    """Open work, and failed work that someone may have redone."""
    is_open = Q(operation__in=OperationRecord.objects.filter(settled_at=None))
    in_a_case = Case.objects.open().values("stage_id")
    redoable = Q(state=State.FAILED) & (Q(known__has_key="restored") | Q(id__in=in_a_case))
    found = Stage.objects.filter(is_open | redoable).exclude(provider="").exclude(state=State.DONE)
    found = found.exclude(operation__in=OperationRecord.objects.filter(run_at__gt=clock.now()))
    # An alert is better repeated than lost.
    found = found.exclude(operation__name__in=registry.urgent_names())
    return found.exclude(state=State.CANCELLED, known__has_key="cancelled")


def _cancelled_since(backup_at: datetime) -> QuerySet[Stage]:
    """The hold stops calls alone, so work that was open at the backup may have expired or been cancelled."""
    found = Stage.objects.filter(state=State.CANCELLED, changed_at__gte=backup_at).exclude(provider="")
    return found.exclude(operation__name__in=registry.urgent_names())
