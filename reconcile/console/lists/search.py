"""One box for every id that a person may have been given. Each kind has an index, so matches are exact."""

from dataclasses import dataclass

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


@dataclass
class Found:
    matches: dict[int, str]  # What matched, by the operation's id.
    more: bool


def find(user: User, text: str) -> Found:
    matches: dict[int, str] = {}
    more = False
    for model, column, path, label in _PLACES:
        # The second condition is that of the partial indexes, which SQLite must see spelt out.
        rows = scope(user, model._default_manager.filter(**{column: text}).exclude(**{column: ""}))
        ids = list(rows.values_list(path, flat=True)[: MOST + 1])
        more = more or len(ids) > MOST
        for each in ids[:MOST]:
            matches.setdefault(each, str(label))
    return Found(matches, more)
