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
        self._is_resetting = False
        self._sqlite.create_function("is_resetting", 0, lambda: self._is_resetting)
        for name, trigger in self.sql("SELECT name, sql FROM sqlite_master WHERE type = 'trigger'"):
            self.sql(f"DROP TRIGGER {name}")  # They forbid deleting, which only `reset` may do.
            self.sql(trigger.replace(" WHEN ", " WHEN NOT is_resetting() AND ", 1))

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

    def rows(self):
        """Every table's rows. The counters of ids come last, since an insert moves them."""
        tables = "SELECT name FROM sqlite_master WHERE type = 'table' ORDER BY name = 'sqlite_sequence'"
        return {table: self.sql(f"SELECT * FROM {table}") for (table,) in self.sql(tables)}

    def reset(self, rows):
        """Quicker than `restore`, after which SQLite must prepare every statement again."""
        self._sqlite.rollback()
        self._is_resetting = True
        self.sql("BEGIN")
        for table, wanted in rows.items():
            if self.sql(f"SELECT * FROM {table}") != wanted:
                self.sql(f"DELETE FROM {table}")
                for row in wanted:
                    self.sql(f"INSERT INTO {table} VALUES ({', '.join('?' * len(row))})", *row)
        self._sqlite.commit()
        self._is_resetting = False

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
