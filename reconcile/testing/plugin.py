"""pytest fixtures. Enable them with `pytest_plugins = ["reconcile.testing.plugin"]` in the top conftest.py.

pytest may import this before Django is set up, so each fixture imports what it needs.
"""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from reconcile.models import OperationRecord
    from reconcile.testing.clock import Clock
    from reconcile.testing.drills import Report
    from reconcile.testing.sandbox import Sandbox


@pytest.fixture
def reconcile_clock(db: None) -> Iterator["Clock"]:
    """The engine's clock: `sleep(seconds)` skips ahead, and `settle()` runs all work to rest."""
    from reconcile.testing.clock import skipping

    with skipping() as clock:
        yield clock


@pytest.fixture
def run_to_rest(reconcile_clock: "Clock") -> Callable[..., "OperationRecord"]:
    """`run_to_rest(record)` runs one operation in this thread, with no worker and no waiting."""
    from reconcile.testing import clock

    return clock.run_to_rest


@pytest.fixture(scope="session")
def reconcile_sandbox(tmp_path_factory: pytest.TempPathFactory) -> Iterator["Sandbox"]:
    """A running sandbox provider."""
    from reconcile.testing.sandbox import Sandbox

    with Sandbox(tmp_path_factory.mktemp("sandbox")) as running:
        yield running


@pytest.fixture
def drill(django_db_blocker: Any) -> Callable[..., "Report"]:
    """`drill(operation, "crash")` fails or skips the test, with the evidence, unless the drills pass."""
    from reconcile.testing import drills

    def run(operation: Any, *tests: str, check: bool = True) -> "Report":
        with django_db_blocker.unblock():  # The drill makes a database of its own.
            report = drills.run([operation], tests)
        if check and report.failed:
            pytest.fail(report.as_text(), pytrace=False)
        if check and (report.unverified or not report.passed):
            pytest.skip(report.as_text())
        return report

    return run
