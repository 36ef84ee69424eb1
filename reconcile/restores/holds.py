"""The hold on all calls, with the incident and the alert that tell of it."""

from datetime import datetime, timedelta

from django.db import transaction
from django.db.models import Exists, QuerySet

from reconcile import conf
from reconcile.cases import findings, outbox
from reconcile.cases.reasons import CALLS_HELD
from reconcile.core import registry
from reconcile.engine import wake
from reconcile.engine.capacity import pauses
from reconcile.models import Pause
from reconcile.models.cases import Case
from reconcile.models.installation import Installation, Witness
from reconcile.models.messages import Kind


def _holds() -> QuerySet[Pause]:
    return Pause.objects.filter(scope=Pause.Scope.RESTORE)


def current() -> Pause | None:
    """As the table has it. `recovery.hold` first looks for the signs of a restore."""
    return _holds().first()


def lock() -> None:
    """Until the commit, so that a confirmation either ends before this transaction or sees what it wrote."""
    list(Installation.objects.select_for_update())


def longest_call() -> timedelta:
    """How long after its marker a send may still be under way."""
    options, ours = conf.options(), registry.internal_providers()
    stages = [stage for stage in registry.handlers.values() if stage.provider_name not in ours]
    deadline = max((stage.policy.deadline for stage in stages if stage.provider), default=0)
    return timedelta(seconds=min(deadline, options.max_run_time) + options.lease_grace)


def begin(reason: str, actor: str = "") -> None:
    """Call it in a transaction. With an `actor`, work may have been sent since the restore."""
    if not current():
        pauses.pause(Pause.Scope.RESTORE, actor=actor, reason=reason)
        _tell(Kind.HELD)
        open_case()
        wake.everyone()  # Each worker then looks for its own commits.


def end(actor: str) -> None:
    _tell(Kind.RESUMED)
    pauses.resume(Pause.Scope.RESTORE)
    Witness.objects.all().delete()
    findings.clear(Case.objects.open().filter(reason=CALLS_HELD), by=actor[:200])


def has_lost_a_commit() -> bool:
    """Whether a process has found one of its own missing."""
    return Witness.objects.filter(finding=Witness.Finding.LOST).exists()


def _tell(kind: Kind) -> None:
    """Its start names the hold, and ties the message that it is over to the one that it began."""
    if held := current():
        outbox.post(kind, team=conf.cases().default_team, details={"since": held.since.timestamp()})


def without_a_case(_now: datetime | None = None) -> QuerySet[Pause]:
    """An earlier release's worker opens none."""
    return _holds().filter(~Exists(Case.objects.open().filter(reason=CALLS_HELD)))


@transaction.atomic
def open_case(_now: datetime | None = None) -> None:
    # Locked, so that a confirmation cannot end the hold and leave its case open.
    for held in _holds().select_for_update(skip_locked=True):
        findings.open_many([findings.Finding(f"hold:{held.id}:{held.since.timestamp()}", CALLS_HELD)])
