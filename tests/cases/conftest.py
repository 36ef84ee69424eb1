import threading
from types import SimpleNamespace

import pytest
from django.contrib.auth import get_user_model
from django.db import connection

from reconcile.access import roles
from reconcile.models import Stage
from reconcile.proposals import approvals, proposing
from tests.support import stage_of

MONEY = {"amount": "amount", "currency": "currency", "recipient": "to"}


def person(name, *its_roles, **fields):
    user = get_user_model().objects.create(username=name, email=f"{name}@example.com", **fields)
    return roles.give(user, *its_roles)


def fresh(row):
    return type(row)._default_manager.get(pk=row.pk)


def case_of(record, name=None):
    return stage_of(record, name).cases.latest("id")


def at_once(*calls):
    """Each on a thread and a connection of its own. Returns what each returned or raised."""
    barrier, results = threading.Barrier(len(calls)), [None] * len(calls)

    def run(index, call):
        try:
            connection.ensure_connection()
            barrier.wait()
            results[index] = call()
        except Exception as error:
            results[index] = error
        finally:
            connection.close()

    threads = [threading.Thread(target=run, args=each) for each in enumerate(calls)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    return results


@pytest.fixture
def staff(db):
    return SimpleNamespace(
        on_call=person("on-call-1", "on-call"),
        operator=person("operator-1", "operator"),
        approver=person("approver-1", "approver"),
        second=person("approver-2", "approver"),
        reader=person("reader", "read-only"),
        admin=person("admin", "administrator"),
    )


@pytest.fixture
def lost(notice, clock):
    """`lost(n, kind)` starts n operations whose requests never arrive, and runs them to rest."""

    def make(count=1, kind="looks_up", tenants=("acme",), **options):
        operation, account = notice(kind, **{"trip_after": None, "stage": MONEY, **options})
        account.script("drop_request", times=None)
        records = [
            operation.start(
                f"k{n}",
                {"to": f"buyer{n}@example.com", "amount": 1000, "currency": "EUR"},
                tenants[n % len(tenants)],
            )
            for n in range(count)
        ]
        clock.settle(within=60)
        account.clear_script()
        stages = Stage.objects.filter(operation__in=records).order_by("id")
        return SimpleNamespace(
            operation=operation, account=account, records=records, record=records[0], stages=stages
        )

    return make


@pytest.fixture
def approved(staff):
    def make(stages, *arguments, **options):
        proposal = proposing.propose(staff.operator, stages, *arguments, **options)
        return approvals.approve(staff.approver, proposal, acknowledgement="may duplicate")

    return make


@pytest.fixture
def run_out(clock):
    """Run the engine and the sweep until the proposal has ended."""

    def run(proposal):
        for _ in range(50):
            clock.settle(within=60)
            if not fresh(proposal).is_open:
                return fresh(proposal)
            clock.sleep(1)
        pytest.fail("The proposal never ended.")

    return run
