import socket

import psycopg
import pytest

from reconcile.testing.postgres import Postgres, PostgresError, find_binaries

pytestmark = pytest.mark.postgres


@pytest.fixture(scope="module")
def server():
    if find_binaries() is None:
        pytest.skip("needs PostgreSQL's server programs")
    with Postgres(settings={"max_connections": 17}) as server:
        yield server
    assert not server.directory.exists()


def one(url, query):
    with psycopg.connect(url) as connection:
        return connection.execute(query).fetchone()[0]


def test_the_server_is_durable_and_on_loopback_with_the_given_settings(server):
    names = ["fsync", "synchronous_commit", "listen_addresses", "max_connections"]
    assert [one(server.url, f"SHOW {name}") for name in names] == ["on", "on", "127.0.0.1", "17"]


def test_commits_survive_a_crash_and_a_restart(server):
    url = server.create_database("kept")
    with psycopg.connect(url) as connection:
        connection.execute("CREATE TABLE note AS SELECT 7 AS n")
    server.crash()
    with pytest.raises(psycopg.OperationalError):
        one(url, "SELECT 1")
    server.start()
    assert "automatic recovery" in server.log.read_text()
    server.restart()
    assert one(url, "SELECT n FROM note") == 7


def test_a_taken_port_is_reported_in_the_servers_own_words(server):
    server.stop()
    with socket.create_server(("127.0.0.1", server.port)), pytest.raises(PostgresError, match="bind"):
        server.start()
    server.start()
