import re
from dataclasses import fields

import pytest
from django.conf import settings
from django.core.checks import run_checks

from reconcile import conf


@pytest.mark.parametrize(
    ("page", "shapes"), [("cases", [conf.Cases, conf.Alerts]), ("approvals", [conf.Approvals])]
)
def test_the_manuals_settings_are_valid_and_it_names_every_option(page, shapes, configure):
    text, names = (settings.ROOT / "docs" / f"{page}.md").read_text(), {}
    (example,) = re.findall(r"```python\n(.*?)```", text, re.DOTALL)
    exec(example, names)
    configure(**names["RECONCILE"])
    assert run_checks(tags=["reconcile"]) == []
    assert [
        each.name for shape in shapes for each in fields(shape) if f"`{each.name.upper()}`" not in text
    ] == []
