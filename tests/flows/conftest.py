from tests.cases.conftest import approved, run_out, staff  # noqa: F401
