"""Holds the manual to the product: its examples run, and what it names exists."""

import inspect
import re
import tomllib
from dataclasses import asdict
from importlib import import_module

import pytest
from django.conf import settings

import reconcile
from reconcile import Operation, Provider, commands, conf
from reconcile.cases.reasons import REASONS
from reconcile.core.states import State, Status
from reconcile.review.coverage import NAMES as DRILLS
from tests.manual import PAGES, examples, page
from tests.support import outcome_of, stage_of, wait_for_state
from tests.webhooks.conftest import NEW

OUR_OWN_ARGUMENTS = {"self", "function", "remote", "stored_provider"}
UNITS = {"hour": 3600, "day": 86_400, "KiB": 2**10, "MiB": 2**20}


def run_examples(name, url):
    names = {}
    for example in examples(name):
        exec(example.replace("https://mail.example", url), names)
    return names


@pytest.mark.parametrize("name", ["README.md", "operations.md"])
def test_the_first_example_survives_a_lost_reply(name, new_account, clock):
    account = new_account()
    account.script("drop_reply")
    receipt = run_examples(name, account.url)["receipt"]
    clock.settle()
    assert (stage_of(receipt.records().get(run_at=None)).state, len(account.effects())) == ("done", 1)


def test_the_webhook_example_takes_the_sandboxs_events(new_account, live_server, workers, monkeypatch):
    monkeypatch.setenv("MAIL_WEBHOOK_SECRETS", NEW)
    hook = f"{live_server.url.replace('localhost', '127.0.0.1')}/ops/webhooks/mailer"
    account = new_account(deliver_after=None, webhook_url=hook, webhook_secret=NEW)
    operation = Operation("notice")

    @operation.stage(provider=run_examples("webhooks.md", account.url)["mailer"])
    def send(call):
        return outcome_of(call.http.post("/messages", json={"ref": call.reference}).json())

    record = operation.start("k")
    workers.in_thread()
    wait_for_state(record, "accepted")
    (message,) = account.effects()
    account.set_status(message["id"], "delivered")
    wait_for_state(record, "done")
    account.set_status(message["id"], "failed")
    assert wait_for_state(record, "failed").concern == "reversed"


def stated_default(cell):
    """A Python literal in backticks, or a quantity such as "4 hours"."""
    if cell.startswith("`"):
        return eval(cell.strip("`"))
    number, unit = cell.split()
    return int(number) * UNITS[unit.removesuffix("s")]


@pytest.mark.parametrize("section", ["General", *conf.SECTIONS])
def test_every_option_is_listed_with_its_default(section):
    table = page("settings.md").partition(f"## {section}\n")[2].partition("\n## ")[0]
    listed = re.findall(r"^\| `([A-Z_]+)` \| ([^|]+) \|", table, re.MULTILINE)
    # An alert channel's key has no default, and is no field of its section.
    shape = conf.Options if section == "General" else getattr(conf, section.title())
    defaults = asdict(shape()) | (asdict(conf.queues.Watching()) if section == "General" else {})
    assert {name.lower(): stated_default(cell) for name, cell in listed} == defaults


def unmentioned(names, page_name):
    return [name for name in names if not re.search(rf"`{name}[`(]", page(page_name))]


def test_every_argument_name_state_and_command_is_listed():
    for function in (Provider.__init__, Operation.__init__, Operation.stage):
        arguments = set(inspect.signature(function).parameters) - OUR_OWN_ARGUMENTS
        assert unmentioned(arguments, "operations.md") == []
    assert unmentioned(reconcile.__all__, "python-api.md") == []
    assert unmentioned([*State, *Status, *REASONS], "states.md") == []
    assert unmentioned([*DRILLS, *DRILLS.values()], "drills.md") == []
    assert unmentioned(commands.SUBCOMMANDS, "commands.md") == []


def test_the_public_modules_hold_what_the_reference_says():
    rows = re.findall(r"^\| `(reconcile\.\w+)` \| (.+)", page("python-api.md"), re.MULTILINE)
    assert len(rows) > 5
    for path, contents in rows:
        module = import_module(path)
        assert [name for name in re.findall(r"`(\w+)\(", contents) if not hasattr(module, name)] == []


def test_every_link_leads_to_a_file():
    """`make docs` checks anchors too, but it does not read the README or CONTRIBUTING."""
    for path in PAGES:
        for target in re.findall(r'(?:\]\(|src=")(?!https?:|#)([^)#"]+)', path.read_text()):
            assert (path.parent / target).exists(), f"{path.name} links to {target}"


def test_every_page_is_in_the_readme_and_in_the_sites_menu():
    docs = settings.ROOT / "docs"
    pages = sorted(str(path.relative_to(docs)) for path in docs.rglob("*.md") if path.name != "index.md")
    home, *parts = tomllib.loads((settings.ROOT / "zensical.toml").read_text())["project"]["nav"]
    assert home == {"Home": "index.md"}
    assert sorted(name for part in parts for names in part.values() for name in names) == pages
    assert sorted(re.findall(r"\]\(docs/(.+?)\)", page("README.md").partition("## Manual")[2])) == pages


def test_every_source_path_that_the_manual_names_exists():
    folders = "reconcile|operations|tests|benchmarks|deploy|docs|templates"
    named = {
        found for path in PAGES for found in re.findall(rf"`((?:{folders})/[\w./-]*)[`:]", path.read_text())
    }
    assert len(named) > 60
    assert sorted(path for path in named if not (settings.ROOT / path).exists()) == []


def test_every_test_named_among_the_promises_exists():
    named = re.findall(r"`(tests/\S+?\.py)::(\w+)`", page("promises.md"))
    assert len(named) > 20
    assert [test for path, test in named if f"def {test}(" not in (settings.ROOT / path).read_text()] == []
