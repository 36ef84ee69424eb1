"""What the engine needs of each database, so that a host project has nothing to set."""

import sqlite3
from contextlib import suppress
from functools import wraps
from typing import Any

from django.db import DEFAULT_DB_ALIAS, OperationalError, connections
from django.db.transaction import TransactionManagementError
from psycopg.pq import TransactionStatus

from reconcile.errors import InsideTransaction
from reconcile.models import guards

SQLITE_BUSY_MS = 30_000


def prepare(connection: Any, **_: Any) -> None:
    """Make a new SQLite connection safe beside other processes, where the host has not chosen otherwise."""
    if connection.vendor != "sqlite":
        return
    _let_flush_through(connection)
    if connection.alias != DEFAULT_DB_ALIAS:
        return
    chosen = connection.settings_dict["OPTIONS"]
    if "transaction_mode" not in chosen:
        connection.transaction_mode = "IMMEDIATE"
    if "timeout" not in chosen:
        connection.connection.execute(f"PRAGMA busy_timeout = {SQLITE_BUSY_MS}")
    if "journal_mode" not in chosen.get("init_command", "").lower():
        # Busy or read-only: the next connection tries again.
        with suppress(sqlite3.OperationalError, OperationalError):
            connection.connection.execute("PRAGMA journal_mode = WAL")


def _let_flush_through(connection: Any) -> None:
    """Django empties a SQLite test database with DELETE, which the guards would refuse."""
    flush = connection.ops.execute_sql_flush
    if hasattr(flush, "__wrapped__"):
        return

    @wraps(flush)
    def unguarded(statements: list[str]) -> None:
        guards.lift(connection.alias)
        try:
            flush(statements)
        finally:
            guards.install(connection.alias)

    connection.ops.execute_sql_flush = unguarded


def refuse_transaction(what: str) -> None:
    """A call inside a transaction could outlive a rollback of its own marker."""
    for each in connections.all(initialized_only=True):
        real_blocks = [block for block in each.atomic_blocks if not getattr(block, "_from_testcase", False)]
        manual = each.connection is not None and not each.in_atomic_block and not each.autocommit
        if real_blocks or manual:
            raise InsideTransaction(
                f"{what} cannot run inside a database transaction. Use start(), which joins the transaction, "
                "or leave the atomic block first. Under ATOMIC_REQUESTS, mark the view non_atomic_requests."
            )


def require_intact() -> None:
    """Django leaves a block whose connection was closed or aborted as if it had committed."""
    connection: Any = connections[DEFAULT_DB_ALIAS]
    if connection.needs_rollback or (
        connection.vendor == "postgresql"
        and connection.connection.pgconn.transaction_status == TransactionStatus.INERROR
    ):
        raise TransactionManagementError("The transaction was closed or aborted before its commit.")


def disconnect() -> None:
    """Drop this thread's connections. The next query makes a new one."""
    for each in connections.all(initialized_only=True):
        if not each.in_atomic_block:
            with suppress(Exception):
                each.close()
