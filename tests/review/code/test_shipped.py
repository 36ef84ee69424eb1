"""Our own operations are clean, and each fault is found once it is planted in them."""

import shutil
from pathlib import Path

import pytest
from django.conf import settings

from reconcile.review.code import report
from reconcile.review.code.faults import RULES

SEND = '        return outcome_of(call.http.post(f"/{kind}", json={**fields, "ref": call.reference}).json())'
NOTIFY = '    return mail.send(call, "messages", **call.input)'
FIND = '    return mail.find(call, "messages")'
COUNT = "        _hold_to_cap(campaign.recipients)"
IMPORTS = "import celery, contextlib, httpx, requests, time, uuid\n"
TASK = "\n@celery.shared_task\ndef announce(): ...\n"

PLANTED = [
    ("no_timeout", "providers.py", SEND, SEND.replace("call.http", "requests")),
    ("call_in_transaction", "refund/books.py", "def move(", "def move(*_):\n    httpx.get('/')\ndef old("),
    ("call_in_transaction", "campaign/sending.py", COUNT, "        httpx.get('/')"),
    ("enqueue_before_commit", "campaign/sending.py", COUNT, "        announce.delay()"),
    (
        "unsafe_retry",
        "campaign/stages.py",
        NOTIFY,
        f"    for _ in range(3):\n        with contextlib.suppress(httpx.HTTPError):\n        {NOTIFY}",
    ),
    ("fresh_key", "providers.py", SEND, SEND.replace("call.reference", "str(uuid.uuid4())")),
    ("fresh_key", "refund/requesting.py", "refund.start(key,", "refund.start(f'{key}-{time.time()}',"),
    (
        "timeout_as_failure",
        "campaign/stages.py",
        NOTIFY,
        f"    try:\n    {NOTIFY}\n    except httpx.TimeoutException:\n        return Rejected('No reply.')",
    ),
    (
        "timeout_as_failure",
        "export/stages.py",
        FIND,
        f"    try:\n    {FIND}\n    except Exception:\n        return Absent()",
    ),
    ("redelivery", "conf.py", "def option(", "Q_CLUSTER = {'orm': 'default', 'timeout': 90}\ndef option("),
    (
        "unbounded",
        "refund/requesting.py",
        "    shown = []",
        "    for each in Payment.objects.all():\n        httpx.get('/')",
    ),
]


@pytest.fixture(autouse=True)
def operations(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(settings.ROOT / "operations", "operations", ignore=shutil.ignore_patterns("__pycache__"))


def test_nothing_is_found_in_the_shipped_operations():
    found = report.review("operations")
    assert found.findings == [] and found.silenced == 0
    assert {"operations.refund.stages.pay", "operations.export.stages.file"} < {j["name"] for j in found.jobs}


def test_every_rule_is_planted():
    assert {rule for rule, *_ in PLANTED} == set(RULES)


@pytest.mark.parametrize(
    ("rule", "name", "sound", "faulty"), PLANTED, ids=[f"{r} in {n}" for r, n, *_ in PLANTED]
)
def test_a_planted_fault_is_found_and_nothing_else(rule, name, sound, faulty):
    path = Path("operations", name)
    assert sound in path.read_text()
    path.write_text(IMPORTS + path.read_text().replace(sound, faulty) + TASK)
    assert {each.rule for each in report.review("operations").findings} == {rule}
