"""Each way of spelling a mistake, beside the sound code that looks most like it."""

import importlib.util
import textwrap

import pytest

from reconcile import Operation, Provider
from reconcile.review import declared, source

MODULE = """
import time, uuid
from contextlib import suppress
from datetime import datetime
from urllib.request import urlopen
from django.utils import timezone
from reconcile import Absent, Done, Unknown

def new_key():
    return uuid.uuid4().hex

def stamped(call):
    return {"ref": call.reference, "at": time.time()}

class Gateway:
    def post_it(self, call):
        return call.http.post("/", timeout=5)

def declare():
    def stage(call):
# At the margin.
"""
KEY, ABSENT, RETRIES = "fresh_key", "absent_on_error", "own_retries"
TRY = "try:\n found = call.http.get('/')\nexcept Exception as error:\n "


@pytest.mark.parametrize("folder", ["project", "site-packages"])
@pytest.mark.parametrize(
    ("look", "code", "blamed"),
    [
        (KEY, "send(idempotency_key=new_key())", "new_key"),
        (KEY, "send(ref=f'{call.key}-{timezone.now()}')", "now"),
        (KEY, "send(ref=datetime.now().isoformat())", "now"),
        (KEY, "send(ref=f'{call.key}-{call.attempt}')", "attempt"),
        (KEY, "key: str = str(uuid.uuid4())\nsend({'Idempotency-Key': key})", "Idempotency"),
        (KEY, "send({'X-Request-Id': new_key()})", None),
        (KEY, "send(ref=stamped(call)['ref'], at=timezone.now())", None),
        (KEY, "reply = call.http.post('/', json={'at': time.time()})\nlog(request_id=reply.id)", None),
        (KEY, "reply = send(at=time.time())\nreturn Done(request_id=reply.id)", None),
        (ABSENT, TRY + "found = []\nreturn found or Absent()", "except"),
        (ABSENT, TRY + "if DEBUG: log()\n return Absent()", "Absent"),
        (ABSENT, "with suppress(OSError):\n return Done(**call.http.get('/'))\nreturn Absent()", "suppress"),
        (ABSENT, TRY + "return Unknown('It failed.')\nreturn found or Absent()", None),
        (ABSENT, TRY + "if error.status != 404: raise\n found = []\nreturn found or Absent()", None),
        (ABSENT, "with suppress(IndexError):\n return found[0]\nreturn Absent()", None),
        (RETRIES, "while True:\n with suppress(Exception):\n  return Gateway().post_it(call)", "while"),
        (
            RETRIES,
            "for wait in (1, 2):\n try: return call.http.post('/')\n except Exception: pass",
            "for wait",
        ),
        (
            RETRIES,
            "for wait in (1, 2):\n with suppress(Exception): return call.http.post('/', effect=False)",
            None,
        ),
        ("no_timeout", "urlopen(url, data)", "urlopen"),
        ("no_timeout", "urlopen(url, data, 5)", None),
        ("no_timeout", "urlopen(url)  # reconcile: ignore[no_timeout] It is a local file.", None),
    ],
)
def test_a_mistake_is_found_at_its_line_and_sound_code_is_left_alone(tmp_path, folder, look, code, blamed):
    (tmp_path / folder).mkdir()
    text = f"{MODULE}{textwrap.indent(code, ' ' * 8)}\n    return stage\n"
    (path := tmp_path / folder / "stages.py").write_text(text)
    spec = importlib.util.spec_from_file_location("shop.stages", path)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    operation, function = Operation("notice"), module.declare()
    stage = operation.stage(
        print if look == ABSENT else function, provider=Provider("post", dedupes_for=None)
    )
    stage.lookup(function if look == ABSENT else print)
    risks = [each for each in declared.risks(operation, None, source.RunningProject()) if each.code == look]
    lines = [int(place.rpartition(":")[2]) for each in risks for place in each.evidence]
    assert [blamed in text.splitlines()[each - 1] for each in lines] == ([True] if blamed else [])


def test_a_module_that_a_stage_imports_late_is_read_and_not_imported(tmp_path, monkeypatch):
    (package := tmp_path / "late_shop").mkdir()
    (package / "__init__.py").write_text("def send(call):\n    from .client import post\n    post()\n")
    (package / "client.py").write_text("import requests\n1 / 0\ndef post():\n    requests.post('/')\n")
    monkeypatch.syspath_prepend(tmp_path)
    operation = Operation("notice")
    operation.stage(importlib.import_module("late_shop").send, provider=Provider("post", dedupes_for=None))
    risks = {each.code: each.evidence for each in declared.risks(operation, None, source.RunningProject())}
    assert risks["no_timeout"] == [f"{package}/client.py:4"]
