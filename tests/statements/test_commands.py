import csv
import json
import re
import shlex
import subprocess
import sys

import pytest
from django.conf import settings
from django.core.checks import run_checks
from django.core.management import CommandError

from reconcile.statements.verdicts import VERDICTS
from tests.manual import blocks, examples, page, session
from tests.statements.files import HEADER, SAMPLES
from tests.statements.shop import command


def run(*arguments, input=None):
    line = [sys.executable, "-m", "django", "reconcile", "--settings=tests.settings", "statement", *arguments]
    return subprocess.run(line, input=input, capture_output=True, text=True, cwd=settings.ROOT, timeout=120)


def test_read_prints_a_line_of_json_for_each_row_and_its_notes_apart():
    done = run("read", "-", input=(SAMPLES / "plain.csv").read_text())
    assert (done.returncode, len(done.stdout.splitlines())) == (0, 4)
    assert json.loads(done.stdout.splitlines()[1]) == {
        "reference": "rc_second",
        "provider_ref": "re_102",
        "status": "failed",
        "amount": -1200,
        "currency": "USD",
        "at": "2026-03-14T11:30:05Z",
    }
    assert "Note: Dates without a time zone were read as UTC." in done.stderr


def test_read_fails_with_the_cause_and_the_option_and_prints_no_part_of_the_file(save):
    rows = "rc_1,re_1,paid,1.00,EUR,2026-03-04\n" * 6000
    done = run("read", str(save(f"{HEADER}\n{rows}rc_2,re_2,paid,1.00,EUR,03/04/2026\n")))
    assert (done.returncode, done.stdout) == (1, "")
    assert re.search(r'Row 6002, column "date": .* Use --date-order dmy or --date-order mdy\.', done.stderr)


def test_a_saved_mapping_reads_the_next_file_with_the_same_headers(shop, save):
    stage = shop.refund("a", "drop_reply")
    first = save(f"Order;Value;Outcome\n{stage.reference};10,00;bezahlt\n")
    with pytest.raises(CommandError, match="Use --column FIELD=HEADER"):
        shop.match(first)
    choices = "--column reference=Order --column amount=Value --column status=Outcome --status bezahlt=done"
    shop.match(first, *choices.split(), "--currency", "EUR", "--save-mapping")
    result = shop.match(save(f"OUTCOME,ORDER,VALUE\nBezahlt,{stage.reference},10.00\n"))
    assert result["verdicts"] == {"happened": 1}
    assert "choices saved" in result["notes"][0]


def test_match_prints_totals_and_lines_and_writes_a_report_in_which_text_stays_text(shop, tmp_path):
    stage, report = shop.refund("=key", "drop_reply"), tmp_path / "report.csv"
    path = shop.file(
        shop.row(stage), shop.row(provider_ref="8816178914130826", status="=1+1\x1b[2J", amount="-2.50")
    )
    text = command("match", path, "--provider", "refunds", "--report", report)
    assert re.search(r"In the file +2 +7.50\n", text)
    assert "ours refunds =key/notify unknown 10.00 EUR: It happened." in text
    assert "\x1b" not in text
    settled, outside = csv.DictReader(report.read_text("utf-8-sig").splitlines())
    assert (settled["group"], settled["key"], settled["our_amount"]) == (
        "Settles an unknown",
        "'=key",
        "10.00",
    )
    assert (outside["provider_ref"], outside["status"][:2], outside["amount"]) == (
        "'8816178914130826",
        "'=",
        "-2.50",
    )


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--provider refund", "No provider is named 'refund'. Those declared are: .*refunds"),
        ("--provider refunds --tenant acne", "Tenant 'acne' has no work"),
        ("--provider refunds --operation nothing", "No operation is named"),
        ("--provider refunds --from 2026-02-01 --to 2026-01-01", "must begin before it ends"),
        ("--provider refunds --apply --as nobody", "No user is named"),
        ("--provider refunds --apply --as read-only", "Your role cannot propose"),
        ("--provider refunds --report {path}", "would overwrite the statement"),
        ("--provider refunds --column reference=Order", 'No column is named "Order"'),
    ],
)
def test_a_wrong_argument_is_refused_with_its_cause(shop, person, arguments, cause):
    person("read-only")
    path = shop.file(shop.row(provider_ref="re_1"))
    with pytest.raises(CommandError, match=cause):
        command("match", path, *arguments.format(path=path).split())


def test_a_wrong_setting_fails_the_system_check(configure):
    configure(STATEMENTS={"MAX_ROW": 5})
    assert "Did you mean 'MAX_ROWS'?" in run_checks(tags=["reconcile"])[0].msg


def test_the_manuals_examples_run_and_its_tables_are_complete(shop, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for block in blocks(page("statements.md")):
        if block.language == "csv":
            (tmp_path / block.title).write_text(block.text)
    runs = session("".join(examples("statements.md", "console")))
    assert len(runs) >= 4
    for line, output in runs:
        assert command(*shlex.split(line)[2:]).startswith(output)
    assert [name for name in VERDICTS if f"`{name}`" not in page("states.md")] == []
