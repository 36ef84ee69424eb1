"""The short cut for a large file: most of its rows agree, and their stages were made one after another.

Reading a stretch of the table takes a third of the time of finding each stage in the index. It only ever
confirms rows on which both sides agree in full. Every other row, and a file in no order, goes by the index.
"""

from itertools import repeat

from django.db.models.expressions import RawSQL

from reconcile.core.states import State
from reconcile.statements.finder import Scope
from reconcile.statements.sets import among, columns_of
from reconcile.tabular import Batch

MIN_ROWS = 200
PROBES = 16
MAX_SPREAD = 10  # Stages in the stretch for each row, past which the index is quicker.


def agreeing(scope: Scope, batch: Batch, has_amounts: bool) -> list[int]:
    """For each row, the id of a stage that agrees with it in everything, or 0 if the short cut finds none."""
    size = len(batch.row)
    keys = [name for name in ("reference", "provider_ref") if any(getattr(batch, name))]
    stretch = _stretch(scope, keys[0], getattr(batch, keys[0])) if keys and size >= MIN_ROWS else None
    if not stretch:
        return [0] * size
    # Each side is written as one text, so that one look-up in a dict compares everything.
    here, there = [*keys, "state"], [*(getattr(batch, name) for name in keys), batch.meaning]
    if has_amounts:
        here += ["COALESCE(CAST(ABS(amount) AS TEXT), 'None')", "currency"]
        there += [[str(amount and abs(amount)) for amount in batch.amount], batch.currency]
    stages = scope.stages().filter(id__range=stretch, state__in=[State.DONE, State.ACCEPTED, State.FAILED])
    texts, ids = columns_of(stages.exclude(**{keys[0]: ""}), RawSQL(" || '|' || ".join(here), []), "id")
    known = dict(zip(texts, ids, strict=True))
    if len(known) < len(ids):
        return [0] * size  # Two stages look the same, which is for the index to report.
    return list(map(known.get, map("|".join, zip(*there, strict=True)), repeat(0)))


def _stretch(scope: Scope, field: str, values: list[str]) -> tuple[int, int] | None:
    """The ids between which a sample of the rows' stages lies, leaving out strays."""
    sample = [*values[:: len(values) // PROBES], values[-1]]
    probed = scope.stages().filter(**{f"{field}__in": among(sample)}).exclude(**{field: ""})
    ids = sorted(probed.values_list("id", flat=True))
    near = [id for id in ids if abs(id - ids[len(ids) // 2]) <= len(values) * MAX_SPREAD // 2]
    if len(near) < PROBES // 2:
        return None
    margin = (near[-1] - near[0]) // 100
    return near[0] - margin, near[-1] + margin
