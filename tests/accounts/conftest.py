from contextlib import closing

import pytest

from tests.accounts.bank import Bank, Silence


@pytest.fixture
def bank():
    with closing(Bank()) as running:
        yield running


@pytest.fixture
def silence():
    with closing(Silence()) as address:
        yield address
