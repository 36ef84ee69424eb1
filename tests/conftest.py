import gc
import glob
import itertools
import os
from collections import Counter
from contextlib import suppress
from pathlib import Path

import pytest
from django.db import connection

from reconcile.core import registry
from reconcile.db import clock as engine_clock
from reconcile.engine import batch
from reconcile.testing.sandbox import Sandbox
from tests import support
from tests.placement import LONGEST_FIRST, MARKS

_accounts = itertools.count()
_seconds = Counter()


def pytest_addoption(parser):
    parser.addoption("--long", action="store_true", help="also run the tests marked long")
    parser.addoption(
        "--once", action="store_true", help="leave out what a run on the other database covers as well"
    )


def _is_wanted(item, config):
    marks = {mark.name for mark in item.iter_markers()}
    if "long" in marks and not config.option.long:
        named_files = {Path(each.partition("::")[0]).resolve() for each in config.args}
        if item.path not in named_files:
            return False
    if connection.vendor == "postgresql":
        is_left_to_sqlite = "either" in marks and not marks & {"both", "postgres"}
        return "sqlite" not in marks and not (is_left_to_sqlite and config.option.once)
    return "postgres" not in marks and bool(not config.option.once or marks & {"sqlite", "both", "either"})


@pytest.hookimpl(wrapper=True)
def pytest_collection_modifyitems(config, items):
    """A test that belongs to another run is left out rather than skipped."""
    for item in items:
        prefix = max(filter(item.nodeid.startswith, MARKS), key=len, default="")
        mark = MARKS.get(prefix)
        if mark and not (mark == "sqlite" and item.get_closest_marker("postgres")):
            item.add_marker(mark)
    yield
    wanted = {item: _is_wanted(item, config) for item in items}
    config.hook.pytest_deselected(items=[item for item in items if not wanted[item]])
    items[:] = [item for item in items if wanted[item]]
    if hasattr(config, "workerinput"):
        rank = {name: index for index, name in enumerate(LONGEST_FIRST)}
        items.sort(key=lambda item: rank.get(_file_of(item), len(rank)))
    gc.freeze()  # Collections would otherwise walk every imported module, again and again.


def _file_of(test):
    return test.nodeid.partition("::")[0]


def pytest_runtest_logreport(report):
    _seconds[_file_of(report)] += report.duration


def pytest_terminal_summary(terminalreporter, config):
    if config.option.durations:
        terminalreporter.section("slowest files")
        for name, seconds in _seconds.most_common(config.option.durations):
            terminalreporter.write_line(f"{seconds:7.1f}s {name}")
    if connection.vendor == "sqlite":
        terminalreporter.write_line(
            "This run was on SQLite. Tests of PostgreSQL run when DATABASE_URL names a server."
        )


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _not_skipped_in_ci((yield))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _not_skipped_in_ci((yield))


def _not_skipped_in_ci(report):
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
    monkeypatch.setattr(batch, "not_allowed", support.refuse_transition)


@pytest.fixture(scope="session", autouse=True)
def _quick_flush():
    """After a test that commits, Django truncates every table. Deleting its few rows is quicker."""
    truncating = connection.ops.sql_flush

    def deleting(style, tables, **options):
        connection.ensure_connection()
        may_skip_triggers = connection.connection.info.parameter_status("is_superuser") == "on"
        if not (tables and may_skip_triggers) or options.get("reset_sequences"):
            return truncating(style, tables, **options)
        return [
            f"LOCK {', '.join(tables)} IN EXCLUSIVE MODE",  # A killed worker's last commit may be under way.
            "SET LOCAL session_replication_role = replica",
            *(f"DELETE FROM {table}" for table in tables),
        ]

    with pytest.MonkeyPatch.context() as patch:
        if connection.vendor == "postgresql":
            patch.setattr(connection.ops, "sql_flush", deleting)
        yield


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
