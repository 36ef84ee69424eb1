import socket
from contextlib import closing

import pytest

from tests.accounts.bank import Bank, Silence


@pytest.fixture
def bank():
    with closing(Bank()) as running:
        yield running


@pytest.fixture
def refusal():
    """The address of a port that is ours, and where nothing listens."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{held.getsockname()[1]}"


@pytest.fixture
def silence():
    with closing(Silence()) as address:
        yield address
