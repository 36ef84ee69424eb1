import os
import uuid
from urllib.parse import urlsplit

import psycopg
import pytest
from django.db import connection

from tests.browser import browser  # noqa: F401


@pytest.fixture(scope="module")
def database():
    """The site's DATABASE_URL, if any: in the PostgreSQL run, that of an empty database."""
    if connection.vendor == "sqlite":
        yield {}
        return
    server, name = os.environ["DATABASE_URL"], f"reconcile_site_{uuid.uuid4().hex}"
    with psycopg.connect(server, autocommit=True) as admin:
        admin.execute(f"CREATE DATABASE {name}")
        yield {"DATABASE_URL": urlsplit(server)._replace(path=f"/{name}").geturl()}
        admin.execute(f"DROP DATABASE {name} WITH (FORCE)")
