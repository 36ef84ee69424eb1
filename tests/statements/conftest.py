import itertools

import pytest

from .files import Read


@pytest.fixture
def save(tmp_path):
    numbers = itertools.count(1)

    def save(content):
        path = tmp_path / f"statement-{next(numbers)}.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save


@pytest.fixture
def read(save):
    return lambda content, **options: Read(save(content), **options)
