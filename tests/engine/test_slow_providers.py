"""Providers that take days, waits that a stage asks for, and lookups that find too much."""

from datetime import timedelta

import pytest

from reconcile import Accepted, Done, Operation, Provider, Rejected, Retry
from reconcile.access import roles
from reconcile.engine import results
from reconcile.models.cases import Case
from reconcile.proposals import closing
from tests.support import stage_of

DAY = 86_400
FIVE_DAYS = {"settles_within": timedelta(days=5)}


@pytest.fixture
def debit(notice, clock):
    def start(kind="looks_up", **options):
        operation, account = notice(kind, account={"deliver_after": None}, lookup_after=[5, 3600], **options)
        return operation.start("k"), account

    return start


def spend(clock, seconds):
    end = clock.time() + seconds
    clock.settle(within=seconds)
    clock.sleep(end - clock.time())


def finish(account, status="delivered"):
    (effect,) = account.effects()
    account.set_status(effect["id"], status)


@pytest.mark.parametrize("kind", ["looks_up", "neither"])
@pytest.mark.parametrize(
    "declared", [FIVE_DAYS, {"settles_within": 60, "stage": FIVE_DAYS}], ids=["provider", "stage"]
)
def test_accepted_work_is_overdue_only_after_settles_within(kind, declared, debit, clock):
    record, account = debit(kind, **declared)
    spend(clock, 5 * DAY - 600)
    assert (stage_of(record).state, Case.objects.count()) == ("accepted", 0)
    spend(clock, 1200)
    assert (stage_of(record).state, Case.objects.get().reason) == ("unknown", "overdue")
    assert len(account.effects()) == 1
    assert len(account.requests()) < 40


def test_a_result_on_the_fourth_day_needs_nobody(debit, clock):
    record, account = debit(**FIVE_DAYS)
    spend(clock, 4 * DAY)
    finish(account)
    spend(clock, DAY / 2)
    assert (stage_of(record).state, Case.objects.count()) == ("done", 0)


@pytest.mark.parametrize(("status", "state"), [("delivered", "done"), ("failed", "failed")])
def test_polling_goes_on_slowly_while_a_case_is_open(status, state, debit, clock):
    record, account = debit()
    spend(clock, 2 * DAY)
    assert Case.objects.open().get().reason == "overdue"
    asked = len(account.requests())
    spend(clock, 2 * DAY)
    assert 6 <= len(account.requests()) - asked <= 9
    finish(account, status)
    spend(clock, DAY)
    assert (stage_of(record).state, len(account.effects())) == (state, 1)
    assert (Case.objects.get().closed_at is not None) == (state == "done")


def test_polling_ends_when_a_person_closes_the_case(debit, clock, django_user_model):
    record, account = debit()
    spend(clock, DAY)
    operator = roles.give(django_user_model.objects.create(username="operator"), "operator")
    closing.close_cases(operator, Case.objects.all(), "The bank will write to us.")
    asked = len(account.requests())
    spend(clock, 30 * DAY)
    assert (stage_of(record).state, len(account.requests())) == ("unknown", asked)


@pytest.mark.parametrize(("is_local", "wait"), [(False, timedelta(days=3)), (True, 3 * DAY)])
def test_a_stages_own_wait_is_honoured(is_local, wait, clock):
    operation, ran = Operation("remind"), []

    @operation.stage(provider=None if is_local else Provider("post", dedupes_for=None))
    def remind(call):
        ran.append(clock.time())
        return Done() if call.attempt > 1 else Retry(after=wait)

    record = operation.start("k")
    spend(clock, 3 * DAY - 600)
    assert (len(ran), Case.objects.count()) == (1, 0)
    spend(clock, 1200)
    assert (stage_of(record).state, len(ran)) == ("done", 2)
    assert ran[1] - ran[0] >= 3 * DAY


def test_a_lookup_that_finds_thousands_is_capped_and_keeps_the_effect_that_stands(clock):
    operation, provider = Operation("pay"), Provider("bank", dedupes_for=None, lookup_after=[1])
    stage = operation.stage(lambda call: Accepted(provider_ref="ours"), name="pay", provider=provider)
    others = [Rejected("Declined.", provider_ref=f"other-{number}") for number in range(4000)]
    stage.lookup(lambda call: [*others, Done(provider_ref="ours")])
    record = operation.start("k")
    spend(clock, 60)
    assert stage_of(record).state == "done"
    assert stage_of(record).evidence.filter(source="lookup").count() == results.MOST_FOUND
