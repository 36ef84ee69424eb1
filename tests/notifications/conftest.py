from tests.cases.conftest import approved, lost, run_out, staff  # noqa: F401
