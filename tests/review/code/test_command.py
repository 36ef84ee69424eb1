import io
import json
import os
import shlex
import shutil
import subprocess
import sys

import pytest
from django.conf import settings
from django.core.management import CommandError, call_command

from reconcile.review.code import project, report
from reconcile.review.code.faults import RULES
from tests import manual

MANUAL = manual.page("review.md")
EXAMPLES = {block.title: block.text for block in manual.blocks(MANUAL) if block.title}
NO_TIMEOUT = "import requests\nrequests.get('/')"
SHOP = {
    "manage.py": "",
    "shop/__init__.py": "",
    "shop/gateway.py": """
        import requests, vendor
        def charge(order_id, backend):
            requests.post("/charges", auth=("shop", "s3cret"))
            vendor.record(order_id)
            backend.send(order_id)
            getattr(backend, order_id)()
        """,
    "shop/tasks.py": """
        from celery import shared_task
        from shop import gateway
        @shared_task(autoretry_for=(OSError,), max_retries=5, time_limit=30)
        def charge_order(order_id):
            gateway.charge(order_id, None)
        """,
    "shop/views.py": """
        from shop.tasks import charge_order
        def buy(request):
            charge_order.delay(1)
        """,
    "shop/tests/test_tasks.py": "from shop.tasks import charge_order",
    "shop/tests/test_other.py": "",
}


def review(*arguments):
    """What the command prints, and its exit status."""
    out = io.StringIO()
    try:
        call_command("reconcile", "review", *arguments, stdout=out)
    except CommandError as error:
        return out.getvalue() or str(error), error.returncode
    return out.getvalue(), 0


def test_the_program_prints_the_manuals_example_and_runs_none_of_the_project(write, tmp_path):
    trap = "open('ran', 'w')"
    write({**EXAMPLES, "manage.py": trap, "settings.py": trap, "shop/__init__.py": trap})
    (session,) = (block.text for block in manual.blocks(MANUAL) if block.language == "console")
    ((command, printed),) = manual.session(session)
    program = [sys.executable, "-P", "-c", "from reconcile.site.cli import main; main()"]
    env = {**os.environ, "PYTHONPATH": str(settings.ROOT), "DJANGO_SETTINGS_MODULE": "settings"}
    before = set(tmp_path.rglob("*"))
    done = subprocess.run([*program, *shlex.split(command)[1:]], env=env, capture_output=True, text=True)
    assert done.stdout.startswith(printed) and "Comments silence 1 more." in done.stdout
    assert (done.returncode, done.stderr) == (1, "reconcile: Failed on: unsafe_retry.\n")
    assert set(tmp_path.rglob("*")) == before


def test_the_manual_gives_every_rule_with_its_promise():
    assert [name for name, rule in RULES.items() if f"| `{name}` | {rule.requirement}" not in MANUAL] == []


def test_rev_1_the_json_has_the_chain_the_jobs_trace_and_what_was_not_followed(write):
    write(SHOP)
    printed, status = review("--format", "json")
    found = json.loads(printed)
    assert (status, list(found)) == (1, ["findings", "jobs", "unresolved"]) and "s3cret" not in printed
    assert found == report.as_json(".")
    _, retry = found["findings"]
    assert [(step["path"], step["line"], step["text"]) for step in retry["chain"]] == [
        ("shop/tasks.py", 5, "job charge_order"),
        ("shop/tasks.py", 4, "repeats the call"),
        ("shop/tasks.py", 6, "calls gateway.charge"),
        ("shop/gateway.py", 4, "calls requests.post"),
    ]
    call = {"call": "requests.post", "path": "shop/gateway.py", "line": 4, "function": "shop.gateway.charge"}
    assert found["jobs"] == [
        {
            "name": "shop.tasks.charge_order",
            "queue": "Celery",
            "path": "shop/tasks.py",
            "line": 5,
            "queued_by": [{"path": "shop/views.py", "line": 4, "function": "shop.views.buy"}],
            "calls": [{**call, "writes": True, "timeout": "unlimited", "key": "none"}],
            "queues": [],
            "time_limit": 30,
            "retries": 5,
            "acks_late": False,
            "protected": False,
            "tests": ["shop/tests/test_tasks.py"],
        }
    ]
    assert [each["call"] for each in found["unresolved"]] == ["vendor.record", "backend.send", "getattr()"]


def test_one_file_is_reviewed_with_the_rest_of_its_project(write):
    write(SHOP)
    assert [each.rule for each in report.review("shop/tasks.py").findings] == ["unsafe_retry"]
    assert review("shop/views.py")[1] == 0


def test_a_project_among_another_projects_tests_is_reviewed_when_it_is_named(write):
    write({"manage.py": "", "tests/sample/app.py": NO_TIMEOUT, ".hidden/app.py": NO_TIMEOUT})
    assert [review(path)[1] for path in (".", "tests/sample", ".hidden")] == [0, 1, 1]


def test_sarif_places_each_result_and_its_chain(write):
    write({"odd name#.py": NO_TIMEOUT, "broken.py": "def"})
    (run,) = json.loads(review("--format", "sarif")[0])["runs"]
    (result,) = run["results"]
    place = {"artifactLocation": {"uri": "odd%20name%23.py"}, "region": {"startLine": 2}}
    assert run["tool"]["driver"]["rules"][result["ruleIndex"]]["id"] == result["ruleId"] == "no_timeout"
    assert result["locations"] == [{"physicalLocation": place}]
    assert result["codeFlows"][0]["threadFlows"][0]["locations"][0]["location"]["physicalLocation"] == place
    assert "does not parse" in run["invocations"][0]["toolExecutionNotifications"][0]["message"]["text"]


def test_a_files_name_stays_text_in_markdown_and_on_a_terminal(write):
    write({"<img>[a](b)@everyone\x1b\n.py": NO_TIMEOUT})
    markdown = review("--format", "markdown")[0]
    assert r"### `no_timeout` (EXT-1) at \<img\>\[a\](b)`@everyone`\\x1b\\n.py:2" in markdown
    assert review()[0].startswith(r"<img>[a](b)@everyone\x1b\n.py:2: no_timeout")


@pytest.mark.parametrize(
    ("code", "findings", "complaint"),
    [
        ("requests.get(url)  # reconcile: ignore[no_timeout] It is local.", 0, ""),
        ("requests.get(\n  url,  # noqa # reconcile: ignore[unbounded, no_timeout]: It is local.\n)", 0, ""),
        ("# reconcile: ignore[no_timeout] It is\n# local.\nrequests.get(url)\nrequests.get(url)", 1, ""),
        ("requests.get(url)  # reconcile: ignore[unbounded] It is local.", 1, ""),
        ("requests.get('# reconcile: ignore[no_timeout] It is local.')", 1, ""),
        ("requests.get(url)  # reconcile: ignore[no_timeout]", 1, "give a reason"),
        ("requests.get(url)  # reconcile: ignore[no_timeout]  # noqa", 1, "give a reason"),
        ("requests.get(url)  # reconcile: ignore[timeout] It is local.", 1, "name its rules"),
        ("requests.get(url)  # reconcile: ignore It is local.", 1, "name its rules"),
    ],
)
def test_a_comment_silences_a_finding_only_with_its_rule_and_a_reason(write, code, findings, complaint):
    write({"app.py": f"import requests\n{code}\n"})
    found = report.review(".")
    assert len(found.findings) == findings
    assert [complaint in each.reason for each in found.skipped] == [True] * bool(complaint)


def test_a_comment_on_one_transaction_leaves_the_others_reported(write):
    code = """
        import httpx
        from django.db.transaction import atomic
        def tell():
            httpx.get("/")
        with atomic():  # reconcile: ignore[call_in_transaction] It runs once, at night.
            tell()
        with atomic():
            tell()
        with atomic():
            tell()
        """
    write({"app.py": code})
    (finding,) = report.review(".").findings
    assert sorted(chain[0].line for chain in (finding.chain, *finding.other_chains)) == [8, 10]


def test_files_that_cannot_be_read_are_named_and_the_rest_is_reviewed(write, tmp_path, monkeypatch):
    monkeypatch.setattr(project, "MAX_BYTES", 50_000)
    write(
        {"old.py": "\nprint 'a'", "null.py": "\0", "large.py": "#" * 50_001, "deep.py": "a" + ".b" * 20_000}
    )
    (tmp_path / "latin.py").write_bytes(f"# coding: latin-1\r\n# é\r\n{NO_TIMEOUT}".encode("latin-1"))
    (tmp_path / "marked.py").write_text(NO_TIMEOUT, "utf-8-sig")
    (tmp_path / "loop").symlink_to(tmp_path)
    (tmp_path / "again.py").symlink_to("marked.py")
    os.mkfifo(tmp_path / "pipe.py")
    found = report.as_json(".")
    assert [(each["path"], each["line"]) for each in found["findings"]] == [("latin.py", 4), ("marked.py", 2)]
    skipped = {each["path"]: each["line"] for each in found["unresolved"]}
    assert skipped == {"old.py": 2, "null.py": 1, "large.py": 1, "deep.py": 1}


def test_definitions_that_go_round_in_circles_come_to_an_end(write):
    code = """
        import requests
        from b import *
        from b import B, x
        class A(B): ...
        def f(url):
            g(url)
            requests.post(x, headers={**x}, timeout=x)
            return f(url)
        def g(url):
            return f(url).post(A().a())
        """
    write({"a.py": code, "b.py": "from a import *\nfrom a import A, x\nclass B(A): ..."})
    assert review()[1] == 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["missing"], "'missing' does not exist"),
        (["notes.txt"], "'notes.txt' has no Python file"),
        (["checks"], "other than tests"),
        (["old"], "could be reviewed. 'old/app.py', line 1: The file does not parse"),
        (["old/app.py"], "No file in 'old/app.py' could be reviewed"),
        (["--diff", "main"], "git cannot give the earlier files" if shutil.which("git") else "needs git"),
        (["--diff=--output=x"], "is not a git commit"),
    ],
)
def test_a_review_that_cannot_be_made_says_why_and_exits_with_2(write, arguments, message):
    write({"app.py": "", "notes.txt": "", "checks/test_app.py": "", "old/app.py": "print 'a'"})
    printed, status = review(*arguments)
    assert message in printed and status == 2


def test_a_transaction_is_found_however_deep_the_call(write):
    chain = "".join(f"def f{n}(): f{n + 1}()\n" for n in range(1500)) + "def f1500(): httpx.get('/')"
    write({"app.py": f"import django, httpx\n@django.db.transaction.atomic\n{chain}"})
    (finding,) = report.review(".").findings
    assert (finding.rule, len(finding.chain)) == ("call_in_transaction", 1502)


@pytest.mark.parametrize("terms", [250, 300, 350])
def test_a_very_long_expression_is_reviewed_or_its_file_is_named(write, terms):
    test = "+".join(["x"] * terms)
    write(
        {
            "app.py": f"import requests\nfor _ in range(2):\n  requests.post('/')\n  if {test}: break",
            "other.py": "",
        }
    )
    found = report.review(".")
    assert len(found.findings) + len(found.skipped) == 1
