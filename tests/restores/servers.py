"""Talking to a server that a test has started."""

from contextlib import contextmanager

import psycopg
from django.db import connection, connections


def ask(server, sql):
    with psycopg.connect(server.url, autocommit=True) as link:
        cursor = link.execute(sql)
        return cursor.fetchone()[0] if cursor.description else None


@contextmanager
def using(server, database="shop"):
    """The test's own queries go to this server, as a role with no privileges."""
    place = {"HOST": "127.0.0.1", "PORT": server.port, "NAME": database, "USER": "shop"}
    other = type(connections["default"])({**connection.settings_dict, **place})
    own, connections["default"] = connections["default"], other
    try:
        yield
    finally:
        other.close()
        connections["default"] = own
