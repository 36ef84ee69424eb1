"""A database's rows and triggers as SQL text, which loads into the schema that they came from."""

import os
import uuid
from contextlib import contextmanager

import psycopg
from django.contrib.contenttypes.models import ContentType
from django.db import connection

KEPT = ("auth_", "django_content_type", "operations_", "reconcile_")


@contextmanager
def empty_database(folder):
    """Puts the default connection on a new database."""
    before, name = connection.settings_dict["NAME"], f"reconcile_released_{uuid.uuid4().hex}"
    sqlite = connection.vendor == "sqlite"
    if not sqlite:
        _on_server(f"CREATE DATABASE {name}")
    _switch_to(str(folder / f"{name}.sqlite3") if sqlite else name)
    try:
        yield
    finally:
        _switch_to(before)
        if not sqlite:
            _on_server(f"DROP DATABASE {name} WITH (FORCE)")


def _switch_to(name):
    connection.close()
    connection.settings_dict["NAME"] = name
    ContentType.objects.clear_cache()


def _on_server(sql):
    with psycopg.connect(os.environ["DATABASE_URL"], autocommit=True) as server:
        server.execute(sql)


def _column(sql):
    with connection.cursor() as cursor:
        cursor.execute(sql)
        return [row[0] for row in cursor.fetchall()]


def columns():
    """The names of each table's columns."""
    tables = [table for table in connection.introspection.table_names() if table.startswith(KEPT)]
    with connection.cursor() as cursor:
        describe = connection.introspection.get_table_description
        return {table: [column.name for column in describe(cursor, table)] for table in tables}


def rows(table, names):
    """Each row as a list of SQL literals, written by the database itself."""
    quote = "quote" if connection.vendor == "sqlite" else "quote_nullable"
    values = " || ',' || ".join(f'{quote}("{name}")' for name in names)
    return _column(f'SELECT {values} FROM {table} ORDER BY "{names[0]}"')


def dump():
    statements = []
    for table, names in columns().items():
        if found := rows(table, names):
            listed = ",".join(f'"{name}"' for name in names)
            statements.append(f"INSERT INTO {table} ({listed}) VALUES\n(" + "),\n(".join(found) + ")")
    if connection.vendor == "sqlite":
        statements += _column("SELECT sql FROM sqlite_master WHERE type = 'trigger' ORDER BY name")
    else:
        statements += _column(
            "SELECT format('SELECT setval(%L, %s)', sequencename, last_value) FROM pg_sequences "
            "WHERE last_value IS NOT NULL AND sequencename <> 'django_migrations_id_seq' ORDER BY 1"
        )
        statements.append("SET CONSTRAINTS ALL IMMEDIATE")
        triggers = "FROM pg_trigger WHERE NOT tgisinternal ORDER BY tgname"
        statements += _column(f"SELECT pg_get_functiondef(tgfoid) {triggers}")
        statements += _column(f"SELECT pg_get_triggerdef(oid) {triggers}")
    return "".join(f"{statement.strip()};\n" for statement in ["BEGIN", *statements, "COMMIT"])


def load(text):
    connection.ensure_connection()
    raw = connection.connection
    (raw.executescript if connection.vendor == "sqlite" else raw.execute)(text)
