"""Closing cases by hand, which also withdraws the redos that the engine had drafted for them."""

from django.db import transaction

from reconcile.access.permissions import User
from reconcile.cases import locks, triage
from reconcile.db import clock
from reconcile.proposals import drafts


@transaction.atomic
def close_cases(user: User, cases: locks.Selection, note: str) -> int:
    closed = triage.close(user, cases, note)
    drafts.discard([case.stage_id for case in closed if case.stage_id], "case_closed", clock.now())
    return len(closed)
