import itertools

import pytest

from reconcile import Operation
from tests.providers.servers import localstripe, smtpd, start_smtpd, weed  # noqa: F401
from tests.providers.stand_ins import postmark_api, twilio_api  # noqa: F401
from tests.support import stage_of

_names = itertools.count()


@pytest.fixture
def run(clock):
    """Runs one stage to rest, or for `within` seconds, and returns it."""

    def run(provider, send, find=None, input=None, tenant=None, adopt=None, within=10 * 86_400, **options):
        operation = Operation(f"work{next(_names)}", team="payments")
        stage = operation.stage(send, name="act", provider=provider, **options)
        if find:
            stage.lookup(find)
        record = (
            operation.adopt("k", input, {"act": adopt}, tenant)
            if adopt
            else operation.start("k", input, tenant)
        )
        clock.settle(within)
        return stage_of(record)

    return run
