import os
import shutil
import sqlite3
import subprocess
from contextlib import closing
from io import StringIO

import pytest
from django.core.management import call_command
from django.db import connection

from reconcile.restores import detection, witness
from reconcile.testing.postgres import find_binaries
from tests.support import database_url


@pytest.fixture(autouse=True)
def _nothing_checked_yet():
    detection.forget()
    witness.forget()
    yield
    detection.forget()
    witness.forget()


@pytest.fixture
def command():
    def run(*arguments):
        out = StringIO()
        call_command("reconcile", *arguments, stdout=out)
        return out.getvalue()

    return run


class Backups:
    """The test database, backed up and put back in place with each database's own tools."""

    def __init__(self, folder):
        self.file = folder / "backup"

    def take(self):
        if connection.vendor == "postgresql":
            self._run("pg_dump", "--format=custom", "--file", self.file, database_url())
        else:
            with closing(sqlite3.connect(connection.settings_dict["NAME"])) as live:
                live.execute("VACUUM INTO ?", [str(self.file)])

    def restore(self):
        """Connections stay open, and the server, the database and the file stay the same ones."""
        if connection.vendor == "postgresql":
            self._run("pg_restore", "--clean", "--single-transaction", "--dbname", database_url(), self.file)
        else:
            name = connection.settings_dict["NAME"]
            with closing(sqlite3.connect(self.file)) as backup, closing(sqlite3.connect(name)) as live:
                backup.backup(live)

    def restore_as_a_new_file(self):
        name = connection.settings_dict["NAME"]
        connection.close()
        shutil.copy(self.file, f"{name}-new")
        os.replace(f"{name}-new", name)
        for suffix in ("-wal", "-shm", "-sends"):
            if os.path.exists(f"{name}{suffix}"):
                os.remove(f"{name}{suffix}")

    @staticmethod
    def _run(program, *arguments):
        folder = find_binaries() or pytest.skip(f"needs {program}")
        subprocess.run([folder / program, *arguments], check=True)


@pytest.fixture
def backups(transactional_db, tmp_path):
    return Backups(tmp_path)
