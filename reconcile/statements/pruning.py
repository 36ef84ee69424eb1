"""Drops the files and lines of old statements. Their summaries stay, since cases and evidence name them."""

import time
from datetime import timedelta

from django.db import transaction

from reconcile.engine import clock
from reconcile.models.statements import Statement

from .conf import settings

EVERY = 3600
_next_turn = 0.0


def sweep() -> bool:
    global _next_turn
    if time.monotonic() < _next_turn:
        return False
    more = prune()
    _next_turn = 0 if more else time.monotonic() + EVERY
    return more


def prune() -> bool:
    """One statement at a time. True if there may be more."""
    cutoff = clock.now() - timedelta(seconds=settings().keep_for)
    old = Statement.objects.filter(pruned=False, created_at__lt=cutoff).exclude(
        state=Statement.State.APPLYING
    )
    if not (id := old.values_list("id", flat=True).first()):
        return False
    with transaction.atomic():
        for statement in old.filter(id=id).select_for_update():
            if statement.state not in (Statement.State.PREVIEW, Statement.State.APPLIED):
                statement.delete()
                continue
            statement.parts.all().delete()
            statement.pruned, statement.has_file, statement.header = True, False, {}
            statement.summary["notes"] = []  # They may quote the file.
            statement.save()
    return True
