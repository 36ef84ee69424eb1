"""Carries out a statement's plan, a part in each transaction, so that it resumes after a crash."""

from collections import Counter
from collections.abc import Callable

from django.db import transaction

from reconcile.db import clock
from reconcile.models.statements import Statement
from reconcile.statements import plans, storage

State = Statement.State


def carry_out(statement_id: int, may_go_on: Callable[[], bool] = lambda: True) -> bool:
    """False if it stopped with parts still to do."""
    while True:
        with transaction.atomic():
            found = Statement.objects.select_for_update().filter(id=statement_id, state=State.APPLYING)
            if not (statement := found.first()):
                return True
            counts = plans.apply(statement, storage.rows_in(statement, storage.PLAN, statement.done))
            statement.applied = Counter(statement.applied) + counts
            statement.done += 1
            if statement.done >= statement.total:
                # The file may hold personal data that was never read, and is of no more use.
                statement.state, statement.applied_at = State.APPLIED, clock.now()
                statement.has_file, statement.header = False, {}
                statement.parts.filter(kind=storage.FILE).delete()
            statement.save()
        if statement.state == State.APPLYING and not may_go_on():
            return False
