"""Each way of spelling a mistake, beside the sound code that looks most like it."""

import importlib.util
import textwrap

import pytest

from reconcile.review import source

MODULE = """
import time, uuid
from contextlib import suppress
from datetime import datetime
from urllib.request import urlopen
from django.db.transaction import atomic as retry
from django.utils import timezone
from reconcile import Absent, Done, Unknown

def new_key():
    return uuid.uuid4().hex

def stamped(call):
    return {"ref": call.reference, "at": time.time()}

@retry
def post_it(call):
    return call.http.post("/")

def declare():
    def stage(call):
# At the margin.
"""
KEY, ABSENT, RETRIES = source.fresh_keys, source.absent_on_error, source.own_retries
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
        (RETRIES, "return post_it(call)", "@retry"),
        (RETRIES, "for wait in (1, 2):\n try: call.http.post('/')\n except OSError: pass", "for wait"),
        (source.calls_without_timeout, "urlopen(url, data)", "urlopen"),
        (source.calls_without_timeout, "urlopen(url, data, 5)", None),
    ],
)
def test_a_mistake_is_found_at_its_line_and_sound_code_is_left_alone(tmp_path, folder, look, code, blamed):
    (tmp_path / folder).mkdir()
    text = f"{MODULE}{textwrap.indent(code, ' ' * 8)}\n    return stage\n"
    (path := tmp_path / folder / "stages.py").write_text(text)
    spec = importlib.util.spec_from_file_location("shop.stages", path)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    lines = [int(place.rpartition(":")[2]) for place in source.found_in(look, module.declare())]
    assert [blamed in text.splitlines()[each - 1] for each in lines] == ([True] if blamed else [])
