from operator import attrgetter

import pytest

from reconcile.tabular import Options, Reader
from reconcile.tabular.dates import to_iso
from tests.statements.conftest import read, save  # noqa: F401


class Rows(list):
    """A file's rows, with its `reader` and `notes`."""

    def __init__(self, reader):
        super().__init__(row._replace(at=to_iso(row.at)) for batch in reader for row in batch)
        self.reader, self.notes = reader, "\n".join(reader.notes.all())

    def of(self, fields):
        """Each row's values of these fields, or its one value."""
        return list(map(attrgetter(*fields.split()), self))


@pytest.fixture
def rows(save):  # noqa: F811
    def read_rows(content, limits=None, layouts=(), **options):
        return Rows(Reader(save(content), Options(**options), limits, layouts=layouts))

    return read_rows
