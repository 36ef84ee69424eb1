"""The quick run. It has a database of its own in memory, so it is part of the SQLite run only."""

import os
import re
import subprocess
import sys

import pytest
from django.conf import settings

pytestmark = pytest.mark.sqlite

REACHED = (
    *("killed before a commit", "killed after a commit", "restore", "refund", "ruling", "ask anew"),
    *("redo as proven_absent", "redo as failed", "redo as may_duplicate", "second effect, excused"),
    *("failed, then done", "error finished late", "second page", "reply cut short", "has it already"),
    *("key is lost", "error caught", "write in another thread", "stall before", "user told partial"),
    *("word by reply", "word by lookup", "word by webhook", "word by statement"),
)


def simulate(*arguments, hash_seed="0"):
    command = [sys.executable, "-m", "tests.simulation", *arguments]
    environment = {**os.environ, "PYTHONHASHSEED": hash_seed}
    done = subprocess.run(command, cwd=settings.ROOT, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_seeded_histories_keep_every_invariant_and_come_to_rest():
    assert "50 histories, 0 failed" in simulate("--histories", "50")


def test_seeded_flows_keep_every_invariant_and_come_to_rest():
    assert "8 histories, 0 failed" in simulate("--flows", "--histories", "8")


def test_seeded_changes_of_account_keep_every_invariant_and_come_to_rest():
    assert "6 histories, 0 failed" in simulate("--accounts", "--histories", "6")


@pytest.mark.long
def test_seeded_async_stages_keep_every_invariant_and_come_to_rest():
    report = simulate("--async-stages", "--histories", "60")
    assert "60 histories, 0 failed" in report and "cancel swallowed" in report


def test_seeded_bugs_keep_every_invariant_and_come_to_rest():
    report = simulate("--bugs", "--histories", "10")
    assert "10 histories, 0 failed" in report and "bug before" in report and "bug after" in report


@pytest.mark.long
@pytest.mark.timeout(900)
def test_the_flows_reach_amendments_undos_and_children():
    report = simulate("--flows", "--histories", "400")
    assert "400 histories, 0 failed" in report
    reached = ("sent with corrected input", "undo", "undone", "children done")
    assert [event for event in reached if not re.search(rf", {event} \d", report)] == []


@pytest.mark.long
@pytest.mark.timeout(900)
def test_the_histories_reach_every_kind_of_fault():
    report = simulate("--histories", "120")
    assert "120 histories, 0 failed" in report
    assert [event for event in REACHED if not re.search(rf"[:,] {event} \d", report)] == []


@pytest.mark.timeout(900)
@pytest.mark.long
def test_each_guard_that_is_removed_makes_a_history_fail():
    assert re.search(r"^(\d+) of \1 removed guards were noticed", simulate("--remove-guards"), re.MULTILINE)


@pytest.mark.long
def test_a_history_replays_from_its_seed_alone():
    first, second = (simulate("--replay", "7", hash_seed=each) for each in "12")
    assert first == second
    assert "faults stop" in first
