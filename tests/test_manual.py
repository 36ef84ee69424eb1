"""Holds the manual to the product: its examples run, and what it names exists."""

import inspect
import pkgutil
import re
from dataclasses import fields

import pytest
from django.conf import settings

from reconcile import Operation, Provider, commands, conf
from tests.support import stage_of, wait_for_state
from tests.webhooks.conftest import NEW

PAGES = [settings.ROOT / "README.md", *sorted((settings.ROOT / "docs").glob("*.md"))]


def page(name):
    return (settings.ROOT / name).read_text()


def run_examples(name, url):
    names = {}
    for block in re.findall(r"```python\n(.*?)```", page(name), re.DOTALL):
        exec(block.replace("https://mail.example", url), names)
    return names


@pytest.mark.parametrize("name", ["README.md", "docs/operations.md"])
def test_the_first_example_survives_a_lost_reply(name, new_account, clock):
    account = new_account()
    account.script("drop_reply")
    receipt = run_examples(name, account.url)["receipt"]
    clock.settle()
    assert (stage_of(receipt.records().get()).state, len(account.effects())) == ("done", 1)


def test_the_webhook_example_takes_the_sandboxs_events(new_account, live_server, workers, monkeypatch):
    monkeypatch.setenv("MAIL_WEBHOOK_SECRETS", NEW)
    hook = f"{live_server.url.replace('localhost', '127.0.0.1')}/ops/webhooks/mailer"
    account = new_account(deliver_after=None, webhook_url=hook, webhook_secret=NEW)
    operation = Operation("notice")
    operation.stage(print, provider=run_examples("docs/webhooks.md", account.url)["mailer"])
    message = account.plant("messages", "N-1", status="accepted")
    record = operation.adopt("k", references={"print": "N-1"})
    workers.in_thread()
    account.set_status(message["id"], "delivered")
    wait_for_state(record, "done")
    account.set_status(message["id"], "failed")
    assert wait_for_state(record, "failed").concern == "reversed"


def test_every_option_is_listed_with_its_default():
    listed = dict(re.findall(r"^\| `([A-Z_]+)` \| `(.+?)` \|", page("docs/settings.md"), re.MULTILINE))
    assert {name: eval(text) for name, text in listed.items()} == {
        each.name.upper(): each.default for each in fields(conf.Options)
    }


def test_every_argument_check_and_command_is_listed():
    declaring = page("docs/operations.md")
    for function in (Provider.__init__, Operation.__init__, Operation.stage):
        names = set(inspect.signature(function).parameters) - {"self", "function", "remote"}
        assert {name for name in names if f"`{name}`" not in declaring} == set()
    for check in re.findall(r'"reconcile\.([EW]\d+)"', page("reconcile/checks.py")):
        assert f"`{check}`" in page("docs/settings.md")
    for module in pkgutil.iter_modules(commands.__path__):
        assert f"`{module.name.replace('_', '-')}`" in page("docs/commands.md")


def test_every_link_leads_somewhere_and_every_page_is_in_the_readme():
    for each in PAGES:
        for target in re.findall(r"\]\((?!https?:|#)([^)#]+)", each.read_text()):
            assert (each.parent / target).exists(), f"{each.name} links to {target}"
    assert [each.name for each in PAGES[1:] if f"docs/{each.name}" not in page("README.md")] == []


def test_every_test_named_among_the_guarantees_exists():
    named = re.findall(r"`(tests/\S+?\.py)::(\w+)`", page("docs/guarantees.md"))
    assert len(named) > 20
    assert [test for path, test in named if f"def {test}(" not in page(path)] == []
