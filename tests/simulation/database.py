"""A real SQLite database in memory, whose commits can be made to fail and whose client can be killed."""

import sqlite3
from contextlib import contextmanager

from django.core.management import call_command
from django.db import OperationalError, connection


class Killed(BaseException):
    """The process is gone. Nothing that it does from here on reaches the database."""


class Cut(OperationalError):
    """The connection broke at a commit, and the process lives on without knowing whether it went through."""


FAULTS = ("killed before", "killed after", "cut before", "cut after")


class Database:
    def __init__(self):
        call_command("migrate", verbosity=0, skip_checks=True)
        self._fault, self._countdown, self.dead, self.struck = "", 0, False, ""
        self._sqlite = connection.connection  # The same in every thread.
        connection._commit = self._commit
        connection.execute_wrappers.append(self._execute)
        self.sql("CREATE TABLE local_effect (reference TEXT)")

    def sql(self, statement, *values):
        """Beside Django, so that no fault strikes it."""
        return self._sqlite.execute(statement, values).fetchall()

    @property
    def in_transaction(self):
        return self._sqlite.in_transaction

    def backup(self):
        copy = sqlite3.connect(":memory:")
        connection.connection.backup(copy)
        return copy

    def restore(self, copy):
        connection.connection.rollback()
        copy.backup(connection.connection)

    @contextmanager
    def failing(self, fault, commit):
        """The fault strikes the block's commit of that number, if it makes so many."""
        self._fault, self._countdown, self.struck = fault, commit, ""
        try:
            yield
        except (Killed, Cut):
            pass
        finally:
            self._fault, self.dead = "", False
            connection.run_on_commit = []

    def _commit(self):
        self._countdown -= 1
        if not self._fault or self._countdown:
            return connection.connection.rollback() if self.dead else connection.connection.commit()
        self.struck, self.dead = self._fault, self._fault.startswith("killed")
        (connection.connection.commit if self._fault.endswith("after") else connection.connection.rollback)()
        connection.run_on_commit = []
        raise Killed if self.dead else Cut

    def _execute(self, execute, *arguments):
        if self.dead:
            raise Killed
        return execute(*arguments)
