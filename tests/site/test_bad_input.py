"""Whatever a subcommand is given, its error names the cause."""

import os
import subprocess
import sys

import pytest
from django.core.management import CommandError, call_command
from django.db import connection, transaction

from reconcile.site import server
from reconcile.worker import supervisor

NOT_UTF_8 = os.fsdecode(b"caf\xe9")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["list", "--tenant", NOT_UTF_8], "must use UTF-8"),
        (["show", NOT_UTF_8, "订单"], "must use UTF-8"),
        (["token", "revoke", NOT_UTF_8], "must use UTF-8"),
        (["show", "refund", "订单"], "with the key '订单'"),
        (["list", "--since", "0001-01-01T00:00+05:00"], "not a date or time"),
        (["sweep", "--seconds", "0"], "more than 0"),
        (["sweep", "--seconds", "nan"], "more than 0"),
        (["serve", "--host", "ü..x"], "Cannot listen on ü..x"),
    ],
)
def test_an_odd_argument_is_refused_with_the_cause(db, arguments, message):
    with pytest.raises(CommandError, match=message), transaction.atomic():
        call_command("reconcile", *arguments)


def test_an_empty_host_does_not_mean_every_address(monkeypatch):
    monkeypatch.setattr(server.socket, "create_server", lambda *_, **__: pytest.fail("It listened."))
    with pytest.raises(CommandError, match="--host is empty"):
        call_command("reconcile", "serve", "--host", "")


@pytest.mark.parametrize("arguments", [["sweep"], ["worker"], ["list", "--state", "done"]])
def test_a_database_that_was_never_migrated_is_named_as_the_cause(transactional_db, monkeypatch, arguments):
    monkeypatch.setattr(supervisor, "run", lambda *_: pytest.fail("The worker started."))
    connection.cursor().execute("ALTER TABLE reconcile_stage RENAME TO reconcile_gone")
    try:
        with pytest.raises(CommandError, match=r"Run: manage\.py migrate"):
            call_command("reconcile", *arguments)
    finally:
        connection.cursor().execute("ALTER TABLE reconcile_gone RENAME TO reconcile_stage")


@pytest.mark.sqlite
def test_a_reader_that_has_had_enough_gets_no_traceback(workers):
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-u", "-m", "django", "reconcile", "list"]
    done = subprocess.run(command, env=workers.environment(), stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, b"")
