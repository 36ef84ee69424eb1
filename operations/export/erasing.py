"""What erasure does here: an erased export loses its files, and orders lose an erased customer."""

from typing import Any

from django.dispatch import receiver
from django.utils import timezone

from operations.export import files, orders
from operations.export.models import Export, Order
from operations.export.stages import export, exports_of
from operations.export.storage import store
from reconcile import ReconcileError
from reconcile.signals import Copies, operations_erased, value_sought


@receiver(operations_erased, dispatch_uid="operations.export")
def delete_files(records: list[Any], **_: Any) -> None:
    """Before the commit, which forgets their names. If storage fails, nothing is marked as erased."""
    names, now = [], timezone.now()
    for record in records:
        if record.name == export.name and (own := _export_of(record)):
            own.file, own.link_expires_at = {}, own.link_expires_at and min(own.link_expires_at, now)
            own.save(update_fields=["file", "link_expires_at"])
            stage = record.stages.get(name="file")
            if stage.definition:  # A stage copied from production has none, and its files are not ours.
                references = {stage.reference, *stage.aliases.values_list("reference", flat=True)}
                names += [files.name_of(own.merchant.slug, reference) for reference in references]
    try:
        store.delete([*names, *map(files.manifest_name, names)])
    except Exception as error:
        message = f"Export files could not be deleted, so their erasure was undone: {error}"
        raise ReconcileError(message) from error


@receiver(value_sought, dispatch_uid="operations.export")
def orders_of_customer(value: str, tenant: str | None, **_: Any) -> list[Copies]:
    """The exports that list them go too: their files hold the name, and could no longer be verified."""
    theirs = Order.objects.filter(customer__iexact=value)
    if tenant is not None:
        theirs = theirs.filter(merchant__slug=tenant)
    if not (found := set(theirs.values_list("merchant__slug", "number"))):
        return []
    merchants = {slug for slug, _number in found}
    candidates = export.records().filter(erased_at=None, tenant__in={"", *merchants})
    listing = [record.id for record in candidates.iterator() if _lists(record, value, merchants)]
    what = f"the customer of {len(found):,} orders, and the {len(listing):,} exports that list them"
    return [Copies(what, lambda: theirs.update(customer=""), listing)]


def _lists(record: Any, customer: str, merchants: set[str]) -> bool:
    own = _export_of(record)
    if own is None or own.merchant.slug not in merchants:
        return False
    rows = orders.matching(own.merchant.slug, own.filters, record.input["input_version"])
    return rows.filter(customer__iexact=customer).exists()


def _export_of(record: Any) -> Export | None:
    if not isinstance(record.input, dict):
        return None
    return exports_of(record).filter(key=record.key).select_related("merchant").first()
