from operations.conf import DEFAULTS
from operations.providers import mail
from tests.manual import examples, page
from tests.operations.shops import stored


def test_the_manuals_example_exports_and_sends(connect, clock):
    account = connect(mail)
    exec(*examples("shipped-operations.md"), {})
    clock.settle()
    assert sorted(sent["body"]["to"] for sent in account.effects()) == [
        "buyer@example.com",
        "desk@example.com",
    ]
    assert b"10.50,EUR" in stored()[0].read_bytes()


def test_the_manual_names_every_option():
    text = page("settings.md").partition("## The examples")[2]
    assert [name for name in DEFAULTS if f"`{name}`" not in text] == []
