import gc
import glob
import itertools
import os
from contextlib import suppress

import pytest
from django.db import connection

from reconcile import registry
from reconcile.engine import clock as engine_clock
from reconcile.engine import unit
from reconcile.testing.sandbox import Sandbox
from tests import support

_accounts = itertools.count()

# These test the browser's side or the test servers, so a second database would only cost time.
_RUN_ONCE = ("tests/console/test_days.py", "tests/testing/test_proxy.py", "tests/testing/test_sandbox.py")


def pytest_collection_modifyitems(config, items):
    """A test about one database belongs to that database's run, so it is left out rather than skipped."""
    other = "postgres" if connection.vendor == "sqlite" else "sqlite"
    for item in items:
        if item.nodeid.startswith(_RUN_ONCE):
            item.add_marker("sqlite")
    left_out = [item for item in items if item.get_closest_marker(other)]
    items[:] = [item for item in items if not item.get_closest_marker(other)]
    config.hook.pytest_deselected(items=left_out)
    gc.freeze()  # Collections would otherwise walk every imported module, again and again.


def pytest_terminal_summary(terminalreporter):
    if connection.vendor == "sqlite":
        terminalreporter.write_line(
            "This run was on SQLite. Tests of PostgreSQL run when DATABASE_URL names a server."
        )


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome, report.longrepr = "failed", f"In CI nothing may be skipped: {report.longrepr}"
    return report


@pytest.fixture(autouse=True)
def _own_declarations_and_files(settings, tmp_path):
    settings.MEDIA_ROOT = str(tmp_path / "media")
    with registry.scratch():
        yield


@pytest.fixture(autouse=True)
def _only_allowed_transitions(monkeypatch):
    monkeypatch.setattr(unit, "not_allowed", support.refuse_transition)


@pytest.fixture(scope="session", autouse=True)
def _no_files_left_behind():
    yield
    if connection.vendor == "sqlite":
        for path in glob.glob(f"{glob.escape(str(connection.settings_dict['TEST']['NAME']))}-*"):
            with suppress(OSError):
                os.remove(path)


@pytest.fixture(scope="session")
def sandbox(tmp_path_factory):
    with Sandbox(tmp_path_factory.mktemp("sandbox")) as running:
        yield running


@pytest.fixture
def new_account(sandbox):
    """Makes sandbox accounts of this test's own."""
    made = []

    def make(**behaviour):
        made.append(sandbox.account(f"account-{next(_accounts)}", **behaviour))
        return made[-1]

    yield make
    for account in made:
        account.release()


@pytest.fixture
def declare():
    """Calls a module-level function with JSON arguments here, and in each process that `workers` starts."""

    def call(function, **arguments):
        call.made.append((f"{function.__module__}.{function.__name__}", arguments))
        return function(**arguments)

    call.made = []
    return call


@pytest.fixture
def notice(new_account, declare):
    """`notice(kind, ...)` gives a one-stage operation and the account behind it. See `declare_notice`."""

    def make(kind="looks_up", account=None, **options):
        can = support.KINDS[kind]
        behaviour = {
            "dedupes_for": 3600 if can["dedupes"] else None,
            "lookup": can["looks_up"],
            **(account or {}),
        }
        made = new_account(**behaviour)
        return declare(support.declare_notice, url=made.url, **can, **options), made

    return make


@pytest.fixture
def workers(transactional_db, declare, tmp_path):
    pool = support.Workers(declare.made, tmp_path)
    yield pool
    pool.stop_all()
    print(pool.logs()[-6000:])


@pytest.fixture
def clock(db):
    """`clock.settle()` runs everything to rest in this thread; `clock.sleep(s)` skips ahead."""
    engine_clock.override = support.Clock()
    yield engine_clock.override
    engine_clock.override = None


@pytest.fixture
def configure(settings):
    """Changes options in the RECONCILE setting for this test."""

    def change(**options):
        settings.RECONCILE = {**settings.RECONCILE, **options}

    return change
