import pytest
from django.db import OperationalError, connection
from django.db.migrations.recorder import MigrationRecorder

from reconcile.monitoring import health
from reconcile.restores import recovery
from reconcile.worker import heartbeat


def ask(client, route):
    reply = client.get(f"/ops/health/{route}")
    return reply.status_code, reply.text.strip()


def refuse(*_):
    raise OperationalError("password authentication failed for db.example.com")


def test_without_its_database_a_server_is_live_but_not_ready(client, db, settings, monkeypatch):
    settings.MIDDLEWARE = [*settings.MIDDLEWARE, "django.contrib.auth.middleware.LoginRequiredMiddleware"]
    monkeypatch.setitem(connection.settings_dict, "ATOMIC_REQUESTS", True)
    assert ask(client, "ready") == (200, "ok")
    with connection.execute_wrapper(refuse):
        assert ask(client, "live") == (200, "ok")
        assert ask(client, "ready") == ask(client, "workers") == (503, "The database does not answer.")


def test_a_server_is_not_ready_before_its_migrations(client, db, monkeypatch):
    monkeypatch.setattr(health, "_migrated", False)
    MigrationRecorder.Migration.objects.filter(app="reconcile").delete()
    assert ask(client, "ready") == (503, "Migrations are waiting.")


def test_the_workers_route_says_what_keeps_work_from_being_done(client, clock):
    heartbeat.beat("interactive")
    assert ask(client, "workers") == (503, "No worker serves: bulk.")
    heartbeat.beat("bulk", alive_for=3600)
    assert ask(client, "workers") == (503, "The sweep is not running.")
    heartbeat.beat("interactive", swept=True, alive_for=3600)
    assert ask(client, "workers") == (200, "ok")
    clock.sleep(601)
    assert ask(client, "workers") == (503, "The sweep is not running.")
    recovery.declare("operator")
    assert ask(client, "workers") == (503, "A restore is waiting to be confirmed.")
    assert ask(client, "ready") == (200, "ok")


@pytest.mark.parametrize("route", ["health/live", "metrics"])
def test_the_routes_only_read(client, route):
    assert client.post(f"/ops/{route}").status_code == 405
