"""The tables in placement.py decide what CI runs, so a rename must not leave them behind."""

from django.conf import settings

from tests.placement import LONGEST_FIRST, MARKS


def test_every_file_and_test_that_the_tables_name_exists():
    for entry in (*MARKS, *LONGEST_FIRST):
        name, _, test = entry.partition("::")
        path = settings.ROOT / name
        assert path.exists() and (not test or f"def {test}" in path.read_text()), entry
