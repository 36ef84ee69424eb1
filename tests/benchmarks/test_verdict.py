import errno
from collections import Counter

import pytest

from benchmarks import havoc, workload
from benchmarks.disk import Disk
from benchmarks.verdict import Standing, judge, times_by_work

STAGES = ["charge", "notify"]
BOTH = {("a", "charge"): [10.0], ("a", "notify"): [20.0]}
FIRST = {("a", "charge"): [10.0]}
MARKERS = [("a", "charge", 9.0), ("a", "notify", 19.0)]


def test_work_done_once_after_its_markers_is_clean():
    verdict = judge(["a"], STAGES, BOTH, Standing([], done=list(BOTH), markers=MARKERS))
    assert verdict.clean
    assert (verdict.finished, verdict.done_without_effect, verdict.effect_without_marker) == (1, 0, 0)


@pytest.mark.parametrize(
    ("effects", "standing", "finding", "count"),
    [
        (BOTH | {("a", "notify"): [20.0, 21.0, 22.0]}, Standing([]), "duplicates", 2),
        (BOTH | {("a", "notify"): [20.0, 21.0]}, Standing([], owned=["a"]), "duplicates", 1),
        (BOTH | {("a", "hold"): [5.0, 6.0]}, Standing([]), "duplicates", 1),
        (FIRST, Standing([]), "lost", 1),
        ({}, Standing(["b"], owned=["c"]), "lost", 1),
        (FIRST, Standing(["a"]), "still_scheduled", 1),
        (FIRST, Standing([], owned=["a"], done=list(BOTH)), "done_without_effect", 1),
        (BOTH, Standing([], markers=MARKERS[:1]), "effect_without_marker", 1),
        (BOTH, Standing([], markers=[MARKERS[0], ("a", "notify", 20.5)]), "effect_without_marker", 1),
    ],
)
def test_each_breach_is_found_and_named(effects, standing, finding, count):
    verdict = judge(["a"], STAGES, effects, standing)
    assert (getattr(verdict, finding), verdict.clean) == (count, False)
    assert verdict.examples[finding][0].startswith("a")


def test_unfinished_work_in_an_owned_case_is_not_lost():
    verdict = judge(["a"], STAGES, FIRST, Standing([], owned=["a"]))
    assert (verdict.with_a_person, verdict.lost, verdict.clean) == (1, 0, True)


def test_what_a_contender_does_not_record_is_not_reported_as_zero():
    verdict = judge(["a"], STAGES, BOTH, Standing([]))
    assert (verdict.done_without_effect, verdict.effect_without_marker) == (None, None)


def test_a_repeat_under_a_new_reference_is_a_duplicate():
    effects = [{"body": workload.message(reference, "a", "charge"), "at": 1} for reference in "xy"]
    assert judge(["a"], ["charge"], times_by_work(effects), Standing([])).duplicates == 1


def test_a_plan_has_the_faults_asked_for_in_an_order_fixed_by_its_seed():
    faults = havoc.plan(1, processes=200, restarts=5, cuts=5, full_disks=3)
    assert faults == havoc.plan(1, 200, 5, 5, 3) != havoc.plan(2, 200, 5, 5, 3)
    counts = Counter(faults)
    groups = havoc.PROCESS_FAULTS, havoc.DATABASE_FAULTS, havoc.NETWORK_FAULTS, ["fill_disk"]
    assert [sum(counts[name] for name in set(group)) for group in groups] == [200, 5, 5, 3]


@pytest.mark.parametrize("mount", [True, False])
def test_a_full_disk_refuses_writes_and_leaves_no_half_file(tmp_path, monkeypatch, mount):
    with Disk(tmp_path / "disk", 10, mount) as disk:
        monkeypatch.setattr(workload, "setup", lambda: workload.Setup("", "", files=str(disk.path)))
        disk.fill()
        with pytest.raises(OSError) as refusal:
            workload.store_receipt("a")
        assert (refusal.value.errno, disk.refused_writes, disk.effects()) == (errno.ENOSPC, 1, {})
        disk.free()
        workload.store_receipt("a")
        (disk.path / "receipts" / "b").write_text("not b's receipt")
        assert list(disk.effects()) == [("a", workload.FILE_STAGE)]
