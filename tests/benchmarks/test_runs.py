"""Tiny real runs, which keep the benchmarks working. They assert nothing about speed."""

import json

import pytest

from benchmarks import peers, soak, watching
from reconcile.testing.postgres import find_binaries

pytestmark = pytest.mark.postgres


@pytest.fixture
def run(tmp_path):
    if find_binaries() is None:
        pytest.skip("needs PostgreSQL's server programs")

    def run(benchmark, arguments):
        assert benchmark.main([*arguments.split(), "--json", str(tmp_path / "results.json")]) == 0
        return json.loads((tmp_path / "results.json").read_text())["results"]

    return run


def test_lost_replies_become_duplicates_on_a_plain_queue_and_cases_in_reconcile(run, capsys):
    sizes = "--operations 10 --drops 3 --configurations 1 --rounds 2"
    results = run(peers, f"--only django-q2 reconcile --measures instant drops {sizes}")
    outcome = {
        name: [
            results[name]["drops"][0][count] for count in ("dropped", "duplicates", "with_a_person", "lost")
        ]
        for name in ("django-q2", "reconcile")
    }
    assert outcome["reconcile"] == [3, 0, 3, 0]
    assert outcome["django-q2"][1] >= 3
    slower, faster = sorted(run["operations_a_second"] for run in results["reconcile"]["instant"])
    assert (
        f"| Reconcile, httpx | {(slower + faster) / 2:.0f} ({slower:.0f} to {faster:.0f}) |"
        in capsys.readouterr().out
    )


def test_the_cost_of_watching_is_measured_on_each_queue(run):
    results = run(watching, "--rounds 1 --jobs 2")
    assert list(results) == list(watching.WORKERS)
    assert all(min(times["50 ms"]["median"]) >= 50 for times in results.values())


def test_a_small_soak_of_every_fault_has_no_duplicate_and_loses_nothing(run):
    sizes = "--operations 120 --process-faults 5 --restarts 2 --cuts 2 --full-disks 1 --workers 2"
    result = run(soak, f"--only reconcile {sizes} --mischief-every 8")["reconcile"]
    verdict = result["verdicts"]["all"]
    assert verdict["finished"] + verdict["with_a_person"] == 120
    assert (verdict["duplicates"], verdict["effect_without_marker"]) == (0, 0)
    assert len(result["faults"]) == 9
    assert {"makes_two_requests", "sends_late"} <= result["mischief"].keys()
