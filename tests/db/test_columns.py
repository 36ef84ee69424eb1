"""A new column on a stage is a change to the model alone."""

from datetime import date
from decimal import Decimal
from uuid import uuid4

import pytest
from django.db import connection, models

from reconcile.db import base, bulk
from reconcile.engine.batch import locked_batch
from reconcile.models import Stage
from tests.support import stage_of


def forget_columns():
    Stage._meta._expire_cache()
    bulk._defaults.cache_clear()
    base.converted_fields.cache_clear()


@pytest.fixture
def add_column(db):
    """As a migration and an edit of the model would. The test's rollback takes the column away."""

    def add(field):
        Stage.add_to_class("added", field)
        forget_columns()
        default = f" DEFAULT {field.db_default}" if isinstance(field.db_default, int) else ""
        column = f"added {field.db_type(connection)}{default}"
        connection.cursor().execute(f"ALTER TABLE reconcile_stage ADD COLUMN {column}")

    yield add
    Stage._meta.local_fields.remove(Stage._meta.get_field("added"))
    del Stage.added
    forget_columns()


@pytest.mark.parametrize(
    ("field", "default", "changed"),
    [
        (models.CharField(max_length=9, default="plain"), "plain", "fancy"),
        (models.IntegerField(db_default=7), 7, 8),
        (models.JSONField(default=list), [], [{"a": 1}]),
        (models.DateField(null=True), None, date(2030, 1, 2)),
        (
            models.DecimalField(max_digits=9, decimal_places=2, default=Decimal("1.10")),
            Decimal("1.1"),
            Decimal("2.35"),
        ),
        (models.UUIDField(null=True), None, uuid4()),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_new_column_gets_its_default_and_its_changes_are_saved(
    field, default, changed, add_column, notice, clock
):
    add_column(field)
    record = notice()[0].start("k")
    with locked_batch() as batch:
        (stage,) = batch.lock_stages([stage_of(record).id])
        assert stage.added == default
        batch.edit(stage)
        stage.added = changed
    clock.settle()
    with locked_batch() as batch:
        (stage,) = batch.lock_stages([stage.id])
    assert (stage.state, stage.added, stage_of(record).added) == ("done", changed, changed)
