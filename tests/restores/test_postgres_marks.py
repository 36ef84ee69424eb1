"""What a role with no privileges can tell about a server that is restarted, cloned and recovered."""

import psycopg
import pytest
from django.db import OperationalError, connection, transaction

from reconcile.db import postgres
from reconcile.restores import fingerprint
from reconcile.testing.postgres import Postgres, find_binaries
from tests.restores.servers import using

pytestmark = pytest.mark.postgres


@pytest.fixture
def marks(django_db_blocker):
    def read(server, database="shop"):
        with django_db_blocker.unblock(), using(server, database):
            return fingerprint.read()

    return read


def execute(url, *statements):
    with psycopg.connect(url, autocommit=True) as link:
        for statement in statements:
            link.execute(statement)


def test_each_kind_of_restore_changes_a_mark_and_a_restart_or_crash_changes_none(marks):
    if not find_binaries():
        pytest.skip("needs initdb")
    with Postgres(settings={"fsync": "off"}) as server, Postgres(settings={"fsync": "off"}) as second:
        for machine in (server, second):
            execute(
                machine.create_database("shop"),
                "CREATE ROLE shop LOGIN",
                "CREATE TABLE reconcile_installation ()",
            )
        original = marks(server)
        assert set(original) == {"vendor", "server", "database", "tables", "timeline", "saved_timeline"}

        def signs(*where):
            return " ".join(fingerprint.differences(original, marks(*where)))

        server.restart()
        assert signs(server) == ""
        server.crash()
        server.start()
        assert signs(server) == ""
        assert "another PostgreSQL server" in signs(second)
        server.create_database("staging", template="shop")
        assert "another database" in signs(server, "staging")

        server.stop()
        (server.data / "standby.signal").touch(0o644)
        server.start()
        execute(server.url, "SELECT pg_promote()")
        assert "another timeline" in signs(server)

        execute(server.url_of("shop"), "REVOKE EXECUTE ON FUNCTION pg_control_system() FROM PUBLIC")
        assert set(marks(server)) == set(original) - {"server"}
        assert "server (system" not in signs(server)


def test_an_ordinary_server_is_no_promoted_standby(db):
    with connection.cursor() as cursor:  # The dialect would take an error for a withheld function.
        cursor.execute(postgres.PROMOTION)
        assert cursor.fetchall() == []
    assert not postgres.Postgres().waits_for_a_standby()


def test_a_workers_transaction_is_refused_on_another_server_than_the_one_examined(
    transactional_db, monkeypatch
):
    dialect = postgres.Postgres()
    with monkeypatch.context() as before_the_failover:
        before_the_failover.setattr(postgres, "SERVER", "1")
        dialect.bind_to_server()
    with pytest.raises(OperationalError, match="restarted or replaced"), transaction.atomic():
        dialect.open_worker_transaction()
    assert connection.connection is None
    dialect.bind_to_server()
    with transaction.atomic():
        assert dialect.open_worker_transaction().nothing_paused
