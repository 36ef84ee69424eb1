"""Finds operations by any id that a person may have. Each kind has an index, so matches are exact."""

from django.utils.translation import gettext_lazy as _

from reconcile.access.permissions import User, scope
from reconcile.models import Alias, Evidence, OperationRecord, Stage

MOST = 50

# Where to look, the path to the operation, and what to call a match.
_PLACES = [
    (OperationRecord, "key", "id", _("Key")),
    (OperationRecord, "batch", "id", _("Batch")),
    (Stage, "reference", "operation_id", _("Reference")),
    (Stage, "provider_ref", "operation_id", _("Provider’s id")),
    (Alias, "value", "stage__operation_id", _("Earlier reference or id")),
    (Evidence, "request_id", "stage__operation_id", _("Request id")),
]


def find(user: User, text: str) -> tuple[dict[int, str], bool]:
    """What matched, by the id of its operation, and whether more matches were left out."""
    matches: dict[int, str] = {}
    more = False
    for model, column, path, label in _PLACES:
        # SQLite uses a partial index only if the query repeats its condition, as exclude() does here.
        rows = scope(user, model._default_manager.filter(**{column: text}).exclude(**{column: ""}))
        ids = list(rows.values_list(path, flat=True)[: MOST + 1])
        more = more or len(ids) > MOST
        for operation_id in ids[:MOST]:
            matches.setdefault(operation_id, str(label))
    return matches, more
