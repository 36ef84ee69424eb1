"""Locks on names, for rows that do not exist yet."""

from django.db import connection


def may_create(name: str) -> bool:
    """Take the right to insert the row so named, until the commit. False if another transaction has it.

    An insert would wait for another transaction's uncommitted row, which no query can see or skip.
    """
    if connection.vendor != "postgresql":
        return True  # SQLite has one writer at a time.
    with connection.cursor() as cursor:
        cursor.execute("SELECT pg_try_advisory_xact_lock(hashtextextended(%s, 0))", [f"reconcile/{name}"])
        return cursor.fetchone()[0]
