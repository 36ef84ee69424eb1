"""JOB-T2 for the export: a real worker is sent SIGKILL at each point between its effects and its commits."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from operations.export import links, stages, storage
from operations.export.models import Export
from operations.providers import mail
from tests.operations.shops import Shop, rows_of, stored
from tests.support import KINDS, stage_of, wait_for

# Each point is just after this function has returned, where its arguments pass the test.
POINTS = {
    "manifest stored": (storage.DjangoStore, "put", lambda _, name, *rest: name.endswith(".json")),
    "file written under its draft name": (os, "fchmod", lambda fd, mode: os.fstat(fd).st_size > 500),
    "file stored": (storage.DjangoStore, "put", lambda _, name, *rest: name.endswith(".csv")),
    "completion not committed": (Export, "save", lambda record: record.link_expires_at is None),
    "link opened": (links, "renew", lambda record: True),
    "notice accepted": (mail, "send", lambda *anything: True),
}

ASK_AND_DIE = """
import os, signal, django
django.setup()
from django.db import transaction
from operations.export.requests import request_export
from operations.merchants import Merchant
merchant = Merchant.objects.get()
with transaction.atomic():
    transaction.on_commit(lambda: os.kill(os.getpid(), signal.SIGKILL))  # Ahead of waking a worker.
    request_export(merchant, merchant.members.get(), {}, key="E-1")
"""


def plant_kills(folder):
    """In a worker: die at each point that has a file in the folder, once."""
    stages.completion.deadline = 3

    def wrap(point, owner, name, applies):
        original = getattr(owner, name)

        def dying(*arguments, **options):
            result = original(*arguments, **options)
            if (Path(folder) / point).exists() and applies(*arguments):
                (Path(folder) / point).unlink()
                os.kill(os.getpid(), signal.SIGKILL)
            return result

        setattr(owner, name, dying)

    for point, where in POINTS.items():
        wrap(point, *where)


@pytest.mark.parametrize("kind", KINDS)
def test_job_t2_an_export_killed_at_every_point_ends_with_one_file_and_one_notice(
    kind, connect, set_options, workers, settings, tmp_path
):
    account = connect(mail, kind, deadline=3)
    set_options(STORAGE={"deadline": 3, "backoff": 0.05, "lookup_after": [0.05, 0.1, 0.2]})
    shop, kills = Shop(), tmp_path / "kills"
    options = {
        "declared": [(f"{__name__}.plant_kills", {"folder": str(kills)})],
        "OPERATIONS": settings.OPERATIONS,
    }
    kills.mkdir()
    # Only the last point depends on the kind of mail provider.
    for point in POINTS if kind == "looks_up" else ["notice accepted"]:
        (kills / point).touch()
    if kind == "looks_up":
        asker = subprocess.run([sys.executable, "-c", ASK_AND_DIE], env=workers.environment(declared=[]))
        assert asker.returncode == -signal.SIGKILL
    record = shop.ask() if kind != "looks_up" else stages.export.get("E-1", "acme")

    workers.start("--lane", "interactive", **options)
    wait_for(
        lambda: (notify := stage_of(record, "notify")).state == "done" or notify.concern,
        "the notice",
        timeout=180,
    )
    assert not list(kills.iterdir())
    ends = "unknown" if kind == "neither" else "done"
    assert record.states() == {"file": "done", "completion": "done", "download": "done", "notify": ends}
    assert stage_of(record, "notify").evidence.filter(kind="lapsed").exists()
    assert (len(account.effects()), len(stored("*")), len(rows_of(shop.download()))) == (1, 2, 12)
