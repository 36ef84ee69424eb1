"""Where the database withholds a mark, people are told that a restore may go unnoticed."""

import pytest
from django.core import checks
from django.db import connection
from django.urls import reverse

from reconcile.restores import fingerprint
from tests.cases.conftest import person

pytestmark = pytest.mark.postgres


def warnings():
    return [found for found in checks.run_checks(databases=["default"]) if found.id == "reconcile.W070"]


def test_the_checks_and_the_console_warn_and_the_timeline_is_read_another_way(db, client):
    client.force_login(person("operator", "operator"))

    def overview():
        return client.get(reverse("reconcile:overview")).content.decode()

    assert (warnings(), "may go unnoticed" in overview()) == ([], False)
    with connection.cursor() as cursor:  # It goes with the test's transaction.
        cursor.execute(
            "CREATE FUNCTION public.pg_current_wal_lsn() RETURNS pg_lsn LANGUAGE plpgsql "
            "AS 'BEGIN RAISE feature_not_supported; END'"
        )
        cursor.execute("SET LOCAL search_path = public, pg_catalog")
    (warning,) = warnings()
    assert "withholds pg_current_wal_lsn(), so a restore may go unnoticed" in warning.msg
    assert "restore declare" in warning.hint
    assert "withholds pg_current_wal_lsn(), so a restore may go unnoticed" in overview()
    assert {"timeline", "saved_timeline"} & set(fingerprint.read()) == {"saved_timeline"}
