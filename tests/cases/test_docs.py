import re
from dataclasses import fields

import pytest
from django.conf import settings
from django.core.checks import run_checks

from reconcile import conf
from reconcile.conf.people import channel_keys


@pytest.mark.parametrize(
    ("page", "shapes"), [("cases", [conf.Cases, conf.Alerts]), ("approvals", [conf.Approvals])]
)
def test_the_manuals_settings_are_valid_and_it_names_every_option(page, shapes, configure):
    text, names = (settings.ROOT / "docs" / f"{page}.md").read_text(), {}
    (example,) = re.findall(r"```python\n(.*?)```", text, re.DOTALL)
    exec(example, names)
    configure(**names["RECONCILE"])
    assert run_checks(tags=["reconcile"]) == []
    keys = [option.name.upper() for shape in shapes for option in fields(shape)]
    keys += channel_keys if conf.Alerts in shapes else []
    assert [key for key in keys if f"`{key}`" not in text] == []
