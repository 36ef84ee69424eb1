from tests.restores.conftest import _nothing_checked_yet, backups, command  # noqa: F401
