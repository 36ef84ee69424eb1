import io
import json
from contextlib import suppress

import pytest
from django.core.management import CommandError, call_command

from tests.browser import browser  # noqa: F401


@pytest.fixture
def audit():
    """The command's JSON, and whether it would have exited with an error."""

    def run(*arguments):
        out, failed = io.StringIO(), True
        with suppress(CommandError):
            call_command("reconcile", "audit", "--json", *map(str, arguments), stdout=out)
            failed = False
        return {**json.loads(out.getvalue()), "failed": failed}

    return run
