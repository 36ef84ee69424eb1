import itertools

import pytest

from reconcile import Operation
from tests.providers.servers import localstripe, smtpd, start_smtpd, weed  # noqa: F401
from tests.providers.stand_ins import postmark_api, twilio_api  # noqa: F401
from tests.support import stage_of

_names = itertools.count()


@pytest.fixture
def run(clock):
    """Runs one stage for `within` seconds, or else until it rests or is left in doubt with a person."""

    def run(provider, send, find=None, input=None, tenant=None, adopt=None, within=None, **options):
        operation = Operation(f"work{next(_names)}", team="payments")
        stage = operation.stage(send, name="act", provider=provider, **options)
        if find:
            stage.lookup(find)
        record = (
            operation.adopt("k", input, {"act": adopt}, tenant)
            if adopt
            else operation.start("k", input, tenant)
        )
        for span in [4000, 86_400, 9 * 86_400] if within is None else [within]:
            clock.settle(span)
            stage = stage_of(record)
            if stage.state == "unknown" and stage.concern:  # It would be polled for all the days left.
                break
        return stage

    return run
