"""Stages whose effect a statement lists, though their facts do not show it. A redo of them is not safe."""

import json
import zlib
from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import Any

from django.db.models import Q

from reconcile.models import Stage
from reconcile.models.cases import Case
from reconcile.models.statements import Statement, StatementPart
from reconcile.proposals import withdrawals
from reconcile.statements import finder, storage
from reconcile.statements.verdicts import MatchedRow
from reconcile.tabular.statuses import FAILED

_LIST_NO_EFFECT = ("which_try", "failed_otherwise", "unlisted")  # Verdicts.
SPAN = 4096  # Stage ids are filed by their range, so that asking about a few reads little.


def stages_in(rows: Iterable[MatchedRow]) -> list[int]:
    """Those whose effect may exist. A refund under a stage's reference is a sign of its effect too."""
    return [row.stage for row in rows if row.stage and row.row and row.meaning != FAILED]


def encode(stage_ids: Iterable[int]) -> Iterator[tuple[int, bytes]]:
    """The number and content of each part."""
    for number, ids in groupby(sorted(stage_ids), lambda stage_id: stage_id // SPAN):
        yield number, json.dumps(list(ids)).encode()


def listed(stages: list[Stage]) -> set[int]:
    """Previews are read first: applying one opens its cases in the transaction that ends it."""
    return _in_a_preview(stages) | _in_an_open_case(stages)


def shows_an_effect(details: dict[str, Any]) -> bool:
    """Of a finding, given its details."""
    return details.get("verdict") not in _LIST_NO_EFFECT


def _in_an_open_case(stages: list[Stage]) -> set[int]:
    """A row that only opens a case changes no fact, so it counts until a person closes the case."""
    withdrawn = withdrawals.caused_by(*withdrawals.BLOCK_A_SAFE_REDO)
    cases = Case.objects.open().filter(Q(key__startswith="statement:") | withdrawn)
    operation_ids = (stage.operation_id for stage in stages)
    found = finder.values_where(cases, "operation_id", operation_ids, "operation_id", "stage_name", "details")
    doubted = {(operation, name) for operation, name, details in found if shows_an_effect(details)}
    return {stage.id for stage in stages if (stage.operation_id, stage.name) in doubted}


def _in_a_preview(stages: list[Stage]) -> set[int]:
    """An earlier match of the file counts until the next has ended."""
    waiting = Statement.objects.filter(provider__in={stage.provider for stage in stages}, pruned=False)
    found = StatementPart.objects.filter(
        statement__in=waiting.exclude(state__in=[Statement.State.APPLIED, Statement.State.WITHDRAWN]),
        kind=storage.LISTED,
        number__in={stage.id // SPAN for stage in stages},
    )
    ids = {stage.id for stage in stages}
    parts = (json.loads(zlib.decompress(data)) for data in found.values_list("data", flat=True))
    return {stage_id for part in parts for stage_id in ids.intersection(part)}
