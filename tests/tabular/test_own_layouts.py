"""A host's own layout, and the manual's page about it."""

import io
import os
import shlex
import subprocess
import sys
from dataclasses import fields

import pytest
from django.core.checks import run_checks
from django.core.management import call_command

from reconcile.tabular import Layout, exports
from tests.manual import blocks, examples, page, session

PAGE = "statement-formats.md"


def test_the_manuals_layout_reads_its_file(configure, tmp_path, monkeypatch):
    (settings,) = examples(PAGE)
    exec(settings, names := {})
    configure(**names["RECONCILE"])
    monkeypatch.chdir(tmp_path)
    (file,) = (block for block in blocks(page(PAGE)) if block.language == "csv")
    (tmp_path / file.title).write_text(file.text)
    ((line, output),) = session("".join(examples(PAGE, "console")))
    call_command(*shlex.split(line), stdout=(out := io.StringIO()))
    assert out.getvalue() == output


def test_a_layout_can_be_declared_before_django_is_set_up():
    environment = {name: value for name, value in os.environ.items() if name != "DJANGO_SETTINGS_MODULE"}
    subprocess.run([sys.executable, "-c", examples(PAGE)[0]], env=environment, check=True)


def test_the_manual_names_every_export_and_argument():
    arguments = [f"`{each.name}`" for each in fields(Layout) if each.name not in ("title", "is_plain")]
    names = [*(layout.title for layout in exports.PROVIDERS), *arguments]
    assert [name for name in names if name not in page(PAGE)] == []


def test_a_hosts_layout_outranks_ours_and_leaves_other_files_alone(rows):
    layout = Layout("Ours", columns={"provider_ref": "Sid", "amount": "Price"}, currency="USD")
    found = rows("Sid,Status,To,Price\nSM1,sent,+1555,-0.05\n", layouts=[layout])
    assert (found.reader.title, found.of("amount")) == ("Ours", [-5])
    assert rows("Sid,Status,To\nSM1,sent,+1555\n", layouts=[layout]).reader.title == "Twilio message log"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"columns": {"amout": "Value"}}, "'amout' in columns is not one of"),
        ({"columns": {"amount": ["Value"]}}, "one|other"),
        ({"columns": {}}, "needs columns"),
        ({"needs": "date"}, "'date' in needs"),
        ({"kinds": {"sale": "S"}}, "'sale' in kinds"),
        ({"units": "cents"}, "'cents' in units"),
        ({"statuses": {"OK": "good"}}, '"good" is not one of'),
        ({"timezone": "Mars"}, "not a time zone"),
    ],
)
def test_a_slip_in_a_layout_is_named(arguments, cause):
    with pytest.raises(ValueError, match=cause):
        Layout("Ours", **{"columns": {"amount": "Value"}} | arguments)


def test_a_setting_that_holds_no_layouts_fails_the_system_check(configure):
    configure(STATEMENTS={"LAYOUTS": [{"columns": {}}]})
    assert "LAYOUTS must be a list of" in run_checks(tags=["reconcile"])[0].msg
