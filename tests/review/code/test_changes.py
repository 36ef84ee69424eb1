import os
import re
import shlex
import shutil
import subprocess
import sys

import pytest
from django.conf import settings

from reconcile.review.code import report
from tests import manual

pytestmark = pytest.mark.skipif(not shutil.which("git"), reason="needs git")

CLIENT = "import requests\ndef tell():\n    requests.get('/old')\n"
VIEW = "from django.db.transaction import atomic\nfrom client import tell\ndef buy(request):\n    tell()\n"
IN_TRANSACTION = VIEW.replace("def buy", "@atomic\ndef buy")


def git(*arguments, check=True):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
    return subprocess.run(["git", *identity, *arguments], check=check, capture_output=True, text=True)


def commit(check=True):
    git("add", "--all")
    return git("commit", "--message", "Change", check=check)


def introduced(ref="main", path="."):
    return [(each.rule, each.path, each.line) for each in report.review(path, ref).findings]


@pytest.fixture(autouse=True)
def repository(write, monkeypatch):
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    write({"client.py": CLIENT, "views.py": VIEW, ".gitignore": "local.py"})
    git("init", "--initial-branch", "main")
    commit()
    git("switch", "--create", "change")


def test_a_new_transaction_around_an_old_call_is_found_at_the_call(write):
    write({"views.py": IN_TRANSACTION})
    assert introduced() == [("call_in_transaction", "client.py", 3)]
    commit()
    assert (len(introduced()), introduced("HEAD")) == (1, [])


def test_a_second_transaction_around_the_same_call_is_new(write):
    write({"views.py": IN_TRANSACTION})
    commit()
    write({"more.py": IN_TRANSACTION.replace("buy", "sell")})
    (finding,) = report.review(".", "HEAD").findings
    assert (finding.chain[0].path, finding.other_chains) == ("more.py", [])


def test_a_changed_setting_makes_old_code_faulty(write):
    write({"settings.py": "DATABASES = {'default': {'ATOMIC_REQUESTS': True}}"})
    assert introduced() == [("call_in_transaction", "client.py", 3)]


@pytest.mark.parametrize(
    "files",
    [
        {"client.py": f"\n\n{CLIENT}"},
        {"client.py": CLIENT.replace("/old", "/edited")},
        {"client.py": CLIENT.replace("tell", "renamed")},
        {"client.py": "", "moved.py": CLIENT},
        {"local.py": CLIENT},
    ],
)
def test_a_fault_that_is_shifted_edited_renamed_moved_or_ignored_is_not_new(write, files):
    write(files)
    assert introduced() == []


def test_the_new_one_of_two_like_faults_is_the_one_reported(write):
    write({"client.py": CLIENT.replace("    requests", "    requests.get('/new')\n    requests")})
    assert introduced() == [("no_timeout", "client.py", 3)]


def test_a_fault_that_the_other_branch_has_since_mended_is_not_blamed_on_this_one(write):
    git("switch", "main")
    write({"client.py": ""})
    commit()
    git("switch", "change")
    assert introduced() == []


def test_a_folder_below_the_top_of_the_repository_is_compared_with_itself(write):
    write({"backend/old.py": CLIENT})
    commit()
    write({"backend/new.py": CLIENT})
    assert introduced("HEAD", "backend") == [("no_timeout", "backend/new.py", 3)]


def test_everything_is_new_before_the_first_commit():
    git("checkout", "--orphan", "first")
    assert introduced("HEAD") == [("no_timeout", "client.py", 3)]


def test_the_manuals_hook_refuses_a_commit_that_introduces_a_fault(write, tmp_path):
    command = re.search(r"entry: reconcile (.*)", manual.page("review.md"))[1]
    program = shlex.join([sys.executable, "-P", "-c", "from reconcile.site.cli import main; main()"])
    write({".git/hooks/pre-commit": f"#!/bin/sh\nPYTHONPATH={settings.ROOT} {program} {command}"})
    (tmp_path / ".git/hooks/pre-commit").chmod(0o700)
    write({"views.py": IN_TRANSACTION})
    refused = commit(check=False)
    assert refused.returncode and "client.py:3: call_in_transaction" in refused.stderr
