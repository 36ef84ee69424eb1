import pytest
from django.core.checks import run_checks

from tests.manual import examples


@pytest.mark.parametrize("page", ["cases.md", "approvals.md"])
def test_the_manuals_settings_are_valid(page, configure):
    (example,) = examples(page)
    exec(example, names := {})
    configure(**names["RECONCILE"])
    assert run_checks(tags=["reconcile"]) == []
