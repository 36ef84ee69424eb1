import pytest
from django.core.checks import run_checks

from reconcile.conf.people import channel_keys
from tests.manual import examples, page


@pytest.mark.parametrize("name", ["cases.md", "approvals.md", "messages.md"])
def test_the_manuals_settings_are_valid(name, configure):
    (example,) = [text for text in examples(name) if "RECONCILE" in text]
    exec(example, names := {})
    configure(**names["RECONCILE"])
    assert run_checks(tags=["reconcile"]) == []


def test_the_manual_names_the_setting_of_each_alert_channel():
    assert [key for key in channel_keys() if f"`{key}`" not in page("settings.md")] == []
