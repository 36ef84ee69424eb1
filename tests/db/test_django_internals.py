"""One test for each private part of Django that we use, so that a new Django names what it broke."""

import inspect
import os
import secrets
import sqlite3
from contextlib import closing, contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path

import pytest
from django.contrib.auth.models import Group, Permission
from django.db import DatabaseError, connection, connections, transaction

from reconcile.db import django_internals as internals
from reconcile.db import queries
from reconcile.models import OperationRecord, Pause, Stage
from reconcile.testing.drills.processes import fork

MOMENT = datetime(2030, 1, 2, 3, 4, 5, 678901, UTC)


@pytest.fixture
def other(transactional_db):
    """A connection that is not the default one."""
    made = connections.create_connection("default")
    yield made
    made.close()


def test_every_function_has_a_test_here():
    names = [name for name, value in vars(internals).items() if inspect.isfunction(value) and name[0] != "_"]
    ours = [name for name in names if getattr(internals, name).__module__ == internals.__name__]
    assert [name for name in ours if f"internals.{name}(" not in Path(__file__).read_text()] == []


def test_an_instance_made_from_a_row_behaves_like_one_that_django_read(db):
    read = Permission.objects.earliest("id")
    made = internals.as_loaded(Permission, {"id": read.id, "content_type_id": read.content_type_id})
    assert (made._state.adding, made._state.db) == (read._state.adding, read._state.db)
    assert (made.content_type, made.codename) == (read.content_type, read.codename)
    made.name = "renamed"
    made.save()
    assert Permission.objects.get(id=read.id).name == "renamed"


def test_an_attached_object_is_given_without_a_query():
    stage, record = Stage(operation_id=1), OperationRecord(id=1)
    internals.attach(stage, "operation", record)
    assert stage.operation is record


def test_the_sql_of_a_queryset_finds_its_rows(db):
    made = Group.objects.create(name="g")
    assert queries.rows(*internals.sql_of(Group.objects.filter(name="g").values("pk"))) == [(made.id,)]


def test_a_time_goes_into_a_raw_query_and_comes_back_whole(db):
    Pause.objects.create(scope="provider", since=MOMENT)
    sql = "SELECT since, (SELECT max(since) FROM reconcile_pause) FROM reconcile_pause WHERE since = %s"
    (found,) = queries.rows(sql, [internals.as_parameter(MOMENT)])
    assert [internals.as_timestamp(value) for value in found] == [MOMENT.timestamp()] * 2


def test_atomic_blocks_are_seen_and_counted(transactional_db):
    assert (internals.is_in_atomic(), internals.atomic_depth()) == (False, 0)
    with transaction.atomic(), transaction.atomic():
        assert (internals.is_in_atomic(), internals.atomic_depth()) == (True, 2)


def test_the_transaction_around_a_test_is_not_a_real_one(db):
    assert not internals.is_in_real_transaction(connection)
    with transaction.atomic():
        assert internals.is_in_real_transaction(connection)


def test_a_transaction_that_is_managed_by_hand_is_a_real_one(other):
    assert not internals.is_in_real_transaction(other)
    other.set_autocommit(False)
    assert internals.is_in_real_transaction(other)


def test_only_the_callbacks_of_the_block_are_wrapped_and_a_rollback_still_drops_them(transactional_db):
    heard = []

    def wrapping():
        return internals.wrapping_on_commit(lambda callback: lambda: heard.append([callback()]))

    with transaction.atomic():
        transaction.on_commit(lambda: heard.append("before"))
        with wrapping():
            transaction.on_commit(lambda: "kept")
        with transaction.atomic(), wrapping():
            transaction.on_commit(lambda: "undone")
            transaction.set_rollback(True)
    assert heard == ["before", ["kept"]]


def test_an_execute_wrapper_is_listed_while_it_is_installed():
    with connection.execute_wrapper(print):
        assert print in internals.execute_wrappers()
    assert print not in internals.execute_wrappers()


def test_a_flush_is_wrapped_once(other):
    heard = []

    @contextmanager
    def around():
        heard.append("wrapped")
        yield

    for _ in range(2):
        internals.wrap_flush(other, around)
    other.ops.execute_sql_flush([])
    assert heard == ["wrapped"]


def test_the_drivers_connection_is_reached_and_its_errors_become_djangos(transactional_db):
    connection.close()
    assert internals.driver_connection() is None
    connection.ensure_connection()
    with pytest.raises(DatabaseError), internals.driver_errors():
        internals.driver_connection().execute("SELECT * FROM gone")


def test_an_error_on_the_connection_is_noted_until_it_is_made_anew(transactional_db):
    with suppress(DatabaseError):
        connection.cursor().execute("SELECT * FROM gone")
    assert internals.has_seen_errors()
    connection.close()
    connection.ensure_connection()
    assert not internals.has_seen_errors()


@pytest.mark.postgres
def test_a_connection_of_our_own_can_end_djangos_which_is_then_unusable(transactional_db):
    ((pid,),) = queries.rows("SELECT pg_backend_pid()", [])
    assert internals.is_usable()
    with internals.connect_outside_pool(autocommit=True) as own:
        own.execute("SELECT pg_terminate_backend(%s, 10000)", [pid])
    assert not internals.is_usable()
    connection.close()


def test_before_a_fork_the_connection_and_its_pool_are_closed(transactional_db, monkeypatch):
    closed, wrapper = [], type(connections["default"])
    connection.ensure_connection()
    assert connection.vendor == "sqlite" or (wrapper.pool and wrapper.close_pool)
    internals.close_before_fork()
    assert connection.connection is None
    with monkeypatch.context() as pooled:
        pooled.setattr(wrapper, "pool", object(), raising=False)
        pooled.setattr(wrapper, "close_pool", lambda self: closed.append(self.alias), raising=False)
        internals.close_before_fork()
    assert closed == ["default"]


@pytest.mark.sqlite
def test_a_database_in_memory_is_told_from_a_file(monkeypatch):
    assert not internals.is_in_memory()
    monkeypatch.setitem(connection.settings_dict, "NAME", ":memory:")
    assert internals.is_in_memory()


@pytest.mark.sqlite
def test_sqlite_takes_its_write_lock_when_a_transaction_begins(transactional_db):
    heard = []
    connection.ensure_connection()
    connection.transaction_mode = None
    internals.begin_immediately(connection)
    with connection.execute_wrapper(lambda run, sql, *more: (heard.append(sql), run(sql, *more))[1]):
        transaction.atomic(lambda: None)()
    assert heard == ["BEGIN IMMEDIATE"]


def test_a_second_connection_has_a_transaction_of_its_own(db):
    Group.objects.create(name="uncommitted")
    with closing(internals.second_connection()) as second, second.cursor() as cursor:
        cursor.execute("SELECT count(*) FROM auth_group WHERE name = 'uncommitted'")
        assert cursor.fetchone() == (0,)


@pytest.mark.postgres
def test_a_database_is_created_and_dropped_even_from_inside_a_transaction(db):
    name = f"made_beside_{secrets.token_hex(4)}"
    internals.execute_on_server(connection, f"CREATE DATABASE {name}")
    made = queries.rows("SELECT datname FROM pg_database WHERE datname = %s", [name])
    internals.execute_on_server(connection, f"DROP DATABASE {name}")
    assert made == [(name,)]
    assert queries.rows("SELECT datname FROM pg_database WHERE datname = %s", [name]) == []


def test_a_forked_process_switches_databases_and_leaves_its_parents_connection_open(db, tmp_path):
    def switch():
        other = {"ENGINE": "django.db.backends.sqlite3", "NAME": str(tmp_path / "other")}
        internals.switch_databases({"default": other})
        connection.cursor().execute("CREATE TABLE switched (id integer)")

    Group.objects.create(name="uncommitted")
    assert os.waitpid(fork(switch), 0)[1] == 0
    with closing(sqlite3.connect(tmp_path / "other")) as other:
        assert other.execute("SELECT name FROM sqlite_master").fetchall() == [("switched",)]
    assert Group.objects.filter(name="uncommitted").exists()


def test_migrations_that_are_due_are_told_by_app(db):
    assert not internals.has_migrations_due()
    connection.cursor().execute("DELETE FROM django_migrations WHERE app = 'sessions'")
    assert internals.has_migrations_due() and internals.has_migrations_due("sessions")
    assert not internals.has_migrations_due("reconcile")
