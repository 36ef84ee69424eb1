"""Stages that a statement lists and has not yet been applied to. A redo of them is not safe."""

import json
import zlib
from collections.abc import Iterable, Iterator
from itertools import groupby

from reconcile.models import Stage
from reconcile.models.statements import Statement, StatementPart
from reconcile.statements import storage

SPAN = 4096  # Stage ids are filed by their range, so that asking about a few reads little.


def encode(stage_ids: Iterable[int]) -> Iterator[tuple[int, bytes]]:
    """The number and content of each part."""
    for number, ids in groupby(sorted(stage_ids), lambda stage_id: stage_id // SPAN):
        yield number, json.dumps(list(ids)).encode()


def listed(stages: list[Stage]) -> set[int]:
    """An earlier match of the file counts until the next has ended."""
    waiting = Statement.objects.filter(provider__in={stage.provider for stage in stages}, pruned=False)
    found = StatementPart.objects.filter(
        statement__in=waiting.exclude(state=Statement.State.APPLIED),
        kind=storage.LISTED,
        number__in={stage.id // SPAN for stage in stages},
    )
    ids = {stage.id for stage in stages}
    return {
        stage_id
        for data in found.values_list("data", flat=True)
        for stage_id in ids.intersection(json.loads(zlib.decompress(data)))
    }
