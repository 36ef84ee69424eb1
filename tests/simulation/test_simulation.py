"""The quick run. It has a database of its own in memory, so it is part of the SQLite run only."""

import os
import subprocess
import sys

import pytest
from django.conf import settings

pytestmark = pytest.mark.sqlite


def simulate(*arguments, hash_seed="0"):
    command = [sys.executable, "-m", "tests.simulation", *arguments]
    environment = {**os.environ, "PYTHONHASHSEED": hash_seed}
    done = subprocess.run(command, cwd=settings.ROOT, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.timeout(900)
def test_seeded_histories_keep_every_invariant_and_come_to_rest():
    report = simulate("--histories", "120")
    assert "120 histories, 0 failed" in report
    for reached in (
        "killed before a commit",
        "killed after a commit",
        "redo",
        "ruling",
        "refund",
        "restore",
        "reversal",
    ):
        assert f" {reached} " in report


@pytest.mark.timeout(900)
def test_each_guard_that_is_removed_makes_a_history_fail():
    assert "10 of 10 removed guards were noticed" in simulate("--remove-guards", "--histories", "10000")


def test_a_history_replays_from_its_seed_alone():
    first, second = (simulate("--replay", "7", hash_seed=each) for each in "12")
    assert first == second
    assert "faults stop" in first
