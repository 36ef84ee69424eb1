from tests.statements.conftest import read, save  # noqa: F401
