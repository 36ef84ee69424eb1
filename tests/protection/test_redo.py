"""An approved redo runs the body with the arguments of the first call."""

import dataclasses
import enum
import threading
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from importlib import import_module
from pprint import pformat
from uuid import UUID
from zoneinfo import ZoneInfo

import django
import pytest
from asgiref.sync import async_to_sync
from celery import Celery
from django.contrib.auth.models import Group

from reconcile import InDoubt, InvalidInput, current_call
from reconcile.access.masking import Mask
from reconcile.core import registry
from reconcile.models import OperationRecord
from reconcile.protection import discovery
from tests.protection.conftest import stage_for


class Colour(enum.IntEnum):
    RED = 1


@dataclasses.dataclass
class Line:
    price: Decimal


class Runs(list):
    """Notes what each run was given. The first run fails."""

    def __call__(self, *given):
        self.append(given)
        if not current_call().redo:
            raise TimeoutError
        return "again"


@pytest.fixture
def runs():
    return Runs()


@pytest.fixture
def redo(clock, approved, run_out):
    def run(function, *args, **kwargs):
        with pytest.raises(InDoubt):
            function(*args, **kwargs)
        stages = OperationRecord.objects.get().stages
        run_out(approved(list(stages.all())))
        return stages.get()

    return run


@pytest.mark.both
def test_a_redo_gets_every_kind_of_argument_as_it_was(shop, runs, redo):
    @shop.protect()
    def charge(order_id, /, what, *more, flag=False, **named):
        return runs(order_id, what, more, flag, named)

    what = {
        "$types": [(1, 2.0, True), {3}, {4: b"\xff"}, None, Colour.RED, Line(Decimal("1.10")), Line],
        "at": [datetime(2030, 1, 2, tzinfo=zone) for zone in (UTC, ZoneInfo("Asia/Tokyo"), None)],
        "rest": [date(2030, 1, 2), timedelta(1, 2, 3), UUID(int=5), Group.objects.create(name="buyers")],
    }
    assert redo(charge, 1, what, "a", 10**30, extra=(1,)).state == "done"
    assert pformat(runs[1]) == pformat(runs[0])  # Unlike ==, it tells 2.0 from 2, and one zone from another.
    assert charge(1, what, "a", 10**30, extra=(1,)) == "again"
    assert len(runs) == 2


def test_what_the_first_run_did_to_its_arguments_is_not_passed_to_the_redo(shop, runs, redo):
    charge = shop.protect(name="charge")(lambda order_id, items: runs(items.pop()))
    redo(charge, 1, ["a", "b"])
    assert runs == [("b",), ("b",)]


def test_an_async_body_is_redone(transactional_db, shop, runs, redo):
    @shop.protect()
    async def charge(order_id):
        return runs(order_id)

    assert (redo(async_to_sync(charge), 1).state, runs) == ("done", [(1,), (1,)])


def test_a_models_method_is_redone_on_the_row_as_it_now_is(shop, runs, redo, monkeypatch):
    method = shop.protect(name="charge", key="order-{self.pk}")(lambda self: runs(self))
    monkeypatch.setattr(Group, "charge", method, raising=False)
    group = Group.objects.create(name="buyers")
    assert (redo(group.charge).state, runs) == ("done", [(group,), (group,)])
    assert runs[1][0] is not group


def test_another_objects_method_is_redone_on_what_rebuild_makes(shop, runs, redo):
    class Till:
        @shop.protect(rebuild={"self": lambda: spare})
        def charge(self, order_id):
            return runs(self, order_id)

    first, spare = Till(), Till()
    assert (redo(first.charge, 1).state, runs) == ("done", [(first, 1), (spare, 1)])


def test_a_redo_that_lacks_an_argument_runs_nothing_and_says_what_to_do(shop, runs, redo):
    class Till:
        @shop.protect()
        def charge(self, order_id):
            return runs(order_id)

    stage = redo(Till().charge, 1)
    assert (len(runs), stage.cases.filter(closed_at=None).count()) == (1, 1)
    assert "'self' was not stored. Say how to make it, with rebuild=." in stage.last_error


def test_a_bound_celery_task_is_redone_with_its_task(shop, runs, redo):
    with Celery(broker="memory://") as app:

        @app.task(bind=True, autoretry_for=[KeyError])
        @shop.protect()
        def charge(self, order_id):
            return runs(self.name, order_id)

        with pytest.raises(TypeError, match="order_id"):
            charge.delay()
        assert (redo(charge, 1).state, runs) == ("done", [(charge.name, 1)] * 2)


def with_context(context, order_id):
    return context.attempt


def test_a_django_task_may_take_its_context(shop, db):
    tasks = import_module("django.tasks" if django.VERSION >= (6,) else "django_tasks")
    task = tasks.task(takes_context=True)(shop.protect()(with_context))
    assert [task.enqueue(1).return_value for _ in range(2)] == [1, 1]
    assert OperationRecord.objects.get().input == {"order_id": 1}


@pytest.mark.parametrize("value", [threading.Lock(), [Group()]], ids=["lock", "unsaved"])
def test_an_argument_that_cannot_be_stored_is_refused_before_the_body_runs(shop, db, runs, value):
    with pytest.raises(InvalidInput, match=r"'other' holds .* rebuild="):
        shop.protect(name="charge")(lambda order_id, other: runs())(1, other=value)
    assert not (runs or OperationRecord.objects.exists())


def test_arguments_are_the_input_so_they_can_be_masked_and_name_an_amount(shop, db):
    protect = shop.protect(name="charge", masked=["card"], amount="cents", currency="currency")
    charge = protect(lambda order_id, card, cents, currency="EUR": None)
    charge(1, "4242424242424242", 500)
    stage = stage_for(charge)
    assert (stage.amount, Mask(stage.operation).input["card"]) == (500, "[hidden]")


@pytest.mark.parametrize("options", [{}, {"masked": "card"}, {"masked": ["card"]}])
def test_a_parameter_that_is_named_like_a_secret_is_masked(shop, db, options):
    charge = shop.protect(name="charge", **options)(lambda order_id, card, api_key: None)
    charge(1, "4242", "sk-abcdef")
    card = "[hidden]" if options else "4242"
    assert Mask(stage_for(charge).operation).input == {"order_id": 1, "card": card, "api_key": "[hidden]"}


def test_every_process_finds_the_functions_in_an_apps_modules(tmp_path, monkeypatch, settings):
    app = tmp_path / "tills"
    (app / "tasks").mkdir(parents=True)
    (app / "__init__.py").touch()
    (app / "script.py").write_text("raise SystemExit")
    (app / "tests.py").write_text("raise SystemExit('at_most_once()')")
    (app / "tasks" / "cards.py").write_text(
        "from reconcile import Provider, at_most_once\n"
        "@at_most_once(key='{n}', provider=Provider('cards', dedupes_for=None))\n"
        "def charge(n): ...\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    settings.INSTALLED_APPS = ["tills"]
    discovery.import_protected()
    assert registry.latest("tills.tasks.cards.charge")
