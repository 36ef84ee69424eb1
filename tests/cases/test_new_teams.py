"""A team's row is made by its first case, which may open in a host's long transaction."""

import threading

import pytest
from django.db import connection, transaction

from reconcile.cases import routing
from reconcile.models.cases import Team
from tests.cases.conftest import case_of

pytestmark = pytest.mark.postgres


def test_a_case_opens_while_another_transaction_is_inserting_its_team(notice, transactional_db, clock, staff):
    operation, account = notice(operation={"team": "payments"})
    account.script("reject")
    record, inserted, may_commit = operation.start("k"), threading.Event(), threading.Event()

    def host():
        with transaction.atomic():
            routing.Router().team("payments")
            inserted.set()
            may_commit.wait(60)
        connection.close()

    thread = threading.Thread(target=host)
    thread.start()
    try:
        assert inserted.wait(60)
        clock.settle(within=60)
        case = case_of(record)
        assert (case.team, case.owner is not None) == ("payments", True)
        assert not Team.objects.filter(name="payments").exists()
    finally:
        may_commit.set()
        thread.join()
    assert Team.objects.filter(name="payments").count() == 1
