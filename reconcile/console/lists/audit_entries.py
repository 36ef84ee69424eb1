"""Which audit entries concern an operation or a tenant. One about many things names none of them."""

from collections.abc import Collection

from django.db.models import Exists, OuterRef, Q, QuerySet

from reconcile.access import permissions
from reconcile.access.permissions import User
from reconcile.core.states import Source, Status
from reconcile.models import Evidence, OperationRecord, Pause
from reconcile.models.access import AuditEntry
from reconcile.models.cases import Case
from reconcile.models.proposals import Item

Entries = QuerySet[AuditEntry]


def _any_of(first: Q, *others: Q) -> Q:
    """A union, because each part can then use its own index. It keeps repeats, or SQLite may scan to sort."""
    ids = AuditEntry.objects.values("id")
    return Q(id__in=ids.filter(first).union(*map(ids.filter, others), all=True))


def _shared_with(tenants: Collection[str]) -> tuple[Q, Q]:
    items = Item.objects.filter(tenant__in=tenants, proposal_id=OuterRef("proposal_id"))
    cases = Case.objects.filter(tenant__in=tenants, incident_id=OuterRef("incident_id"))
    return Q(Exists(items), proposal_id__gt=0), Q(Exists(cases), incident_id__gt=0)


def visible_to(user: User) -> Entries:
    entries = permissions.scope(user, AuditEntry.objects.all())
    tenants = permissions.tenants_of(user)
    if not tenants:
        return entries
    of_proposals, of_incidents = _shared_with(tenants)
    return entries | AuditEntry.objects.filter(of_proposals | of_incidents, tenant=None)


def details_for(user: User, entry: AuditEntry) -> dict[str, object]:
    """The counts in a shared entry include other tenants' work."""
    return entry.details if permissions.sees(user, entry.tenant) or entry.actor_pk == str(user.pk) else {}


def of_tenant(tenant: str) -> Q:
    return _any_of(Q(tenant=tenant), *_shared_with([tenant]))


def of_operation(record: OperationRecord) -> Q:
    return _any_of(
        Q(operation=record),
        Q(proposal_id__in=Item.objects.filter(operation=record).values("proposal_id")),
        Q(incident_id__in=record.cases.values("incident_id")),
        _pauses_of(record),
        _statements_about(record),
    )


def _pauses_of(record: OperationRecord) -> Q:
    """Those made or lifted while it was unfinished."""
    stages = list(record.stages.all())
    targets = {
        Pause.Scope.OPERATION: [record.name],
        Pause.Scope.BATCH: [f"{record.name}/{record.batch}"],
        Pause.Scope.PROVIDER: [stage.provider for stage in stages],
        Pause.Scope.ACCOUNT: [stage.gate_key for stage in stages],
    }
    named = Q()
    for scope, names in targets.items():
        named |= Q(details__scope=scope.value, target__in=names)
    until = (
        Q(at__lte=record.settled_at)
        if record.status in (Status.DONE, Status.CANCELLED, Status.UNDONE) and record.settled_at
        else Q()
    )
    anything = [name for names in targets.values() for name in names]  # This is what an index can serve.
    return Q(named, until, target__in=anything, action__in=("pause", "resume"), at__gte=record.created_at)


def _statements_about(record: OperationRecord) -> Q:
    from reconcile.statements import plans  # Imported late, to keep start-up quick.

    said = Evidence.objects.filter(stage__operation=record, source=Source.STATEMENT)
    ids = {str(plans.statement_id_of(*each)) for each in said.values_list("token", "reason")}
    return Q(action__in=("statement.apply", "statement.withdraw"), target__in=ids, at__gte=record.created_at)
