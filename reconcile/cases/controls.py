"""What people may do to work without an approval: look it up, pause it, resume it and cancel it."""

from collections.abc import Collection, Iterable
from typing import Any

from django.db import transaction
from django.db.models import Prefetch, QuerySet
from django.utils.translation import gettext as _

from reconcile import conf
from reconcile.access import audit_trail, permissions
from reconcile.access.permissions import User
from reconcile.access.refusals import ALLOWED, Refusal
from reconcile.cases import locks, notes, outbox, routing, wording
from reconcile.core import registry, watched
from reconcile.core.states import State, Status
from reconcile.engine import accounts, redo
from reconcile.engine.cancel import cancel as cancel_operations
from reconcile.engine.cancel import cancellable
from reconcile.engine.capacity import pauses
from reconcile.errors import Refused
from reconcile.models import OperationRecord, Pause, Stage
from reconcile.models.messages import Kind

Scope = Pause.Scope
PAUSABLE = (Scope.PROVIDER, Scope.ACCOUNT, Scope.OPERATION, Scope.BATCH, Scope.RECORD)
CHUNK = 500


def visible_stages(user: User, selection: locks.Selection, limit: int) -> list[Stage]:
    """The stages with their operations. If one is of a tenant that the user may not see, all are refused."""
    ids = locks.ids_of(selection, limit + 1)
    if len(ids) > limit:
        raise Refused(_("At most %(limit)s stages can be selected at once.") % {"limit": f"{limit:,}"})
    found = Stage.objects.filter(id__in=ids).select_related("operation")
    stages = list(found.order_by("operation_id", "position"))
    for tenant in {stage.tenant for stage in stages}:
        permissions.require(permissions.why_not_in(user, "view", tenant))
    return stages


def why_not_look_up(user: User, stage: Stage) -> Refusal:
    forbidden = permissions.why_not_in(user, "look_up", stage.tenant)
    return forbidden or wording.refusal(redo.lookup_obstacle(stage))


@transaction.atomic
def look_up_now(user: User, stages: locks.Selection) -> int:
    """Returns how many will be looked up. If none can be, it says why."""
    permissions.require(permissions.why_not(user, "look_up"))
    found = visible_stages(user, stages, conf.approvals().max_stages)
    able = [stage for stage in found if not redo.lookup_obstacle(stage)]
    if not able:
        raise Refused(str(why_not_look_up(user, found[0])) if found else wording.why("nothing"))
    ids, actor = [stage.id for stage in able], permissions.name_of(user)
    asked = sum(redo.look_up_now(ids[at : at + CHUNK], actor=actor) for at in range(0, len(ids), CHUNK))
    entries = [{**notes.links_to(stage.operation), "stage": stage.name} for stage in able]
    audit_trail.record_many(user, "look_up", entries)
    return asked


def _about(scope: str, target: object) -> dict[str, Any]:
    """The columns by which the audit trail names what is paused or resumed."""
    if scope not in PAUSABLE:
        raise Refused(_("Choose a provider, an account, an operation, a batch or one record."))
    if scope != Scope.RECORD:
        if not str(target) or len(str(target)) > 270 or "\0" in str(target):
            raise Refused(_("Name what is to be paused or resumed."))
        return {
            "tenant": _only_tenant(str(target)) if scope == Scope.ACCOUNT else None,
            "target": str(target),
        }
    if not isinstance(target, OperationRecord):
        is_an_id = str(target).isdecimal() and len(str(target)) < 19
        target = OperationRecord.objects.filter(id=int(str(target))).first() if is_an_id else None
    if not isinstance(target, OperationRecord):
        raise Refused(_("There is no such operation."))
    return notes.links_to(target)


def _only_tenant(key: str) -> str | None:
    """None for an account that tenants share, as pausing it reaches beyond any one of them."""
    provider, _slash, account = key.partition("/")
    tenants = accounts.tenants_of(provider, account)
    return tenants[0] if len(tenants) == 1 else None


def _why_not_switch(user: User, action: str, scope: str, target: object) -> Refusal:
    try:
        about = _about(scope, target)
    except Refused as refusal:
        return permissions.why_not(user, action) or Refusal("bad_target", str(refusal))
    return permissions.why_not_in(user, action, about["tenant"])


def why_not_pause(user: User, scope: str, target: object) -> Refusal:
    return _why_not_switch(user, "pause", scope, target)


def why_not_resume(user: User, scope: str, target: object) -> Refusal:
    return _why_not_switch(user, "resume", scope, target)


@transaction.atomic
def pause(user: User, scope: str, target: object, reason: str = "") -> None:
    """For a record, `target` is the record or its id. Pausing twice is harmless."""
    permissions.require(why_not_pause(user, scope, target))
    actor, about, reason = permissions.name_of(user), _about(scope, target), notes.checked(reason)
    target = about.get("operation_id") or target
    if pauses.is_paused(scope, target):
        return
    pauses.pause(scope, target, actor=actor, reason=reason)
    if scope in (Scope.PROVIDER, Scope.ACCOUNT, Scope.OPERATION):
        details: dict[str, object] = {"target": str(target), "scope": str(scope)}
        if scope == Scope.OPERATION and not registry.latest(str(target)):
            details["watched"] = OperationRecord.objects.filter(name=target, version=watched.VERSION).exists()
        outbox.post(Kind.PAUSED, team=_team_of(scope, str(target)), actor=actor, details=details)
    audit_trail.record(user, "pause", scope=str(scope), **about)


def _team_of(scope: str, name: str) -> str:
    if scope != Scope.OPERATION:
        return routing.team_of_provider(name.partition("/")[0])
    return routing.team_name((registry.latest(name) or conf.watching().task(name)).team)


@transaction.atomic
def resume(user: User, scope: str, target: object) -> None:
    permissions.require(why_not_resume(user, scope, target))
    about = _about(scope, target)
    target = about.get("operation_id") or target
    if pauses.is_paused(scope, target):
        audit_trail.record(user, "resume", scope=str(scope), **about)
    pauses.resume(scope, target)


def _nothing_to_cancel() -> str:
    return _("Nothing can be cancelled: what is left must follow an effect that may have been made.")


def why_not_cancel(
    user: User, record: OperationRecord, stages: Iterable[Stage] | None = None, named: Collection[str] = ()
) -> Refusal:
    """With the record's `stages` at hand it makes no query."""
    if why := permissions.why_not_in(user, "cancel", record.tenant):
        return why
    stages = list(stages or record.stages.all())
    is_to_be_undone = record.abandoned_at and record.status != Status.UNDONE and not record.purged_at
    if all(stage.state == State.DONE for stage in stages) and not is_to_be_undone:
        return Refusal("finished", _("It is finished, so there is nothing to cancel."))
    if all(stage.state == State.CANCELLED and not stage.concern for stage in cancellable(stages, named)):
        if any(stage.facts.cancelled or stage.state == State.CANCELLED for stage in stages):
            sentence = wording.why("abandoned") if record.abandoned_at else ""
            return Refusal("cancelled", sentence or _("It has been cancelled already."))
        return Refusal("must_follow", _nothing_to_cancel())
    return ALLOWED


def why_not_cancel_with_others(user: User, record: OperationRecord) -> Refusal:
    """An undo is stopped only on its own operation's page."""
    sentence = _("It was abandoned. Its undos can be cancelled only on its own page.")
    return why_not_cancel(user, record) or (
        Refusal("abandoned", sentence) if record.abandoned_at else ALLOWED
    )


def reason_to_cancel(text: str) -> str:
    """The console asks for one, because cancelling cannot be undone."""
    return notes.checked(text, _("Say why the work is no longer wanted."))


def with_stages(records: QuerySet[OperationRecord]) -> QuerySet[OperationRecord]:
    in_order = Stage.objects.order_by("position")
    return records.defer("input").prefetch_related(Prefetch("stages", in_order)).order_by("id")


def cancel_many(user: User, records: locks.Selection, reason: str) -> int:
    """Returns how many were cancelled. Each chunk commits by itself, so that no worker waits for them all."""
    permissions.require(permissions.why_not(user, "cancel"))
    ids, reason, count = sorted(locks.ids_of(records)), reason_to_cancel(reason), 0
    chunks = [ids[at : at + CHUNK] for at in range(0, len(ids), CHUNK)]
    # These are asked about first, because an earlier chunk may cancel them through their parent.
    later = (OperationRecord.objects.filter(id__in=chunk).exclude(parent=None) for chunk in chunks[1:])
    children = {record.id for found in later for record in _cancellable(user, found)}
    for chunk in chunks:
        with transaction.atomic():
            locks.operations(chunk)
            found = OperationRecord.objects.filter(id__in=chunk)
            able = _cancellable(user, found)
            cancel_operations(locks.ids_of(able), actor=permissions.name_of(user), reason=reason)
            audit_trail.record_many(user, "cancel", [{**notes.links_to(one), "stages": []} for one in able])
        rest = with_stages(found.filter(id__in=children.intersection(chunk).difference(locks.ids_of(able))))
        count += len(able) + sum(why_not_cancel(user, child).code == "cancelled" for child in rest)
    return count


def _cancellable(user: User, records: QuerySet[OperationRecord]) -> list[OperationRecord]:
    return [record for record in with_stages(records) if not why_not_cancel_with_others(user, record)]


@transaction.atomic
def cancel(user: User, record: OperationRecord, reason: str = "", stages: Collection[str] = ()) -> int:
    """Send no more of the operation, or of the named stages. What is in doubt stays in doubt."""
    permissions.require(why_not_cancel(user, record, named=stages))
    actor = permissions.name_of(user)
    count = cancel_operations([record.id], actor=actor, reason=notes.checked(reason), stages=stages)
    if not count:
        raise Refused(_nothing_to_cancel())
    audit_trail.record(user, "cancel", stages=list(stages), **notes.links_to(record))
    return count
