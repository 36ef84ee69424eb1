import re

from django.conf import settings

from operations.conf import DEFAULTS
from operations.providers import mail
from tests.operations.shops import stored

DOCS = settings.ROOT / "docs"


def test_the_manuals_example_exports_and_sends(connect, clock):
    account = connect(mail)
    exec(re.search(r"```python\n(.*?)```", (DOCS / "shipped-operations.md").read_text(), re.DOTALL)[1], {})
    clock.settle()
    assert sorted(each["body"]["to"] for each in account.effects()) == [
        "buyer@example.com",
        "desk@example.com",
    ]
    assert b"10.50,EUR" in stored()[0].read_bytes()


def test_the_manual_names_every_option():
    text = (DOCS / "shipped-operations.md").read_text() + (DOCS / "refunds.md").read_text()
    assert [name for name in DEFAULTS if name not in text] == []
