"""Opens a file with the configured limits, and with the choices saved for files like it."""

from pathlib import Path
from typing import Any

from reconcile import conf
from reconcile.models.access import AuditEntry
from reconcile.models.statements import SavedMapping, Statement
from reconcile.statements.finder import Scope
from reconcile.tabular import Limits, Options, Reader

# These are about one file, or are needed before its headers can be read.
_NOT_SAVED = ("encoding", "sheet", "header_row", "exact_ids")


def limits() -> Limits:
    given = conf.statements()
    return Limits(given.max_bytes, given.max_rows, given.max_unpacked_bytes)


def open_reader(path: Path, options: Options, scope: Scope | None = None) -> Reader:
    choices = (lambda signature: saved(scope, signature)) if scope else None
    return Reader(path, options, limits(), choices, conf.statements().layouts)


def saved(scope: Scope, signature: str) -> dict[str, Any]:
    """The tenant's own choices, or else those saved for all tenants."""
    found = SavedMapping.objects.filter(provider=scope.provider, signature=signature)
    mapping = found.filter(tenant__in=["", scope.tenant]).order_by("-tenant").first()
    return mapping.options if mapping else {}


def lasting(options: Options) -> dict[str, Any]:
    """The choices that are worth saving."""
    chosen = {name: value for name, value in options.chosen().items() if name not in _NOT_SAVED}
    if "columns" in chosen:  # One chosen by its place may be elsewhere in the next file with these headers.
        chosen["columns"] = {field: name for field, name in options.columns.items() if name[:1] != "#"}
    return chosen


def save_choices_of(statement: Statement) -> None:
    if statement.save_options and statement.header:
        chosen = AuditEntry.objects.filter(at__gte=statement.created_at, action="statement.mapping")
        names = chosen.filter(target=str(statement.id)).order_by("-id").values_list("actor", flat=True)
        actor = names.first() or statement.created_by
        scope = Scope(statement.provider, statement.tenant)
        save(scope, statement.header["signature"], Options(**statement.options), actor)


def forget_choices_of(statement: Statement) -> None:
    """They would misread the next file as they did this one."""
    if used := statement.summary.get("mapping"):
        found = SavedMapping.objects.filter(provider=statement.provider, tenant=statement.tenant)
        for mapping in found.filter(signature=used["signature"]):
            if lasting(Options(**mapping.options)) == lasting(Options(**used["options"])):
                mapping.delete()


def save(scope: Scope, signature: str, options: Options, actor: str) -> None:
    SavedMapping.objects.update_or_create(
        provider=scope.provider,
        tenant=scope.tenant,
        signature=signature,
        defaults={"options": lasting(options), "saved_by": actor[:200]},
    )
