"""Small statements for tests, and a way to read them."""

import csv
import io
from pathlib import Path

import openpyxl

from reconcile.tabular import Options, Reader

SAMPLES = Path(__file__).parent / "samples"
HEADER = "reference,provider_ref,status,amount,currency,date"


def table(name):
    return list(csv.reader(io.StringIO((SAMPLES / name).read_text("utf-8-sig"), newline="")))


def as_csv(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows(rows)
    return text.getvalue()


def as_xlsx(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    data = io.BytesIO()
    book.save(data)
    return data.getvalue()


class Read(list):
    """The records of a file, with the reader's `notes`, its `title` and each row's `meanings`."""

    def __init__(self, path, limits=None, **options):
        reader = Reader(path, Options(**options), limits)
        rows = [row for batch in reader for row in batch]
        super().__init__(row.as_json() for row in rows)
        self.meanings = [row.meaning for row in rows]
        self.notes = "\n".join(reader.notes.all())
        self.title = reader.title

    def column(self, name):
        return [record[name] for record in self]
