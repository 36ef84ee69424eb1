"""Holds docs/api.md to the API."""

import re
import shutil
import subprocess
import sys
from dataclasses import fields
from pathlib import Path

import pytest
from django.conf import settings

from reconcile import conf
from reconcile.api.problems import Kind
from reconcile.remote import declarations
from tests.adoption.test_manual import blocks
from tests.support import stage_of

PAGE = (settings.ROOT / "docs/api.md").read_text()


def test_the_three_requests_work_as_written(load, live_server, workers, tmp_path):
    if not shutil.which("curl"):
        pytest.skip("needs curl")
    (payout,) = load(*blocks("api.md", "toml"))
    (tmp_path / "manage.py").write_text("import runpy; runpy.run_module('django', run_name='__main__')")
    more = {
        "API": f"{live_server.url}/ops/api/v1",
        "RECONCILE_OPERATIONS": "operations.toml",
        "no_proxy": "*",
    }
    environment = workers.environment(env=more)
    environment["PATH"] = f"{Path(sys.executable).parent}:{environment['PATH']}"
    command = ["sh", "-ec", *blocks("api.md", "sh")]
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.stdout == "done\n", done.stderr
    assert stage_of(payout.get("invoice-7")).provider_ref == "tr_1"


def test_every_route_problem_key_and_option_is_on_the_page(client):
    paths = client.get("/ops/api/v1/openapi.json").json()["paths"]
    names = {f"{method.upper()} {path}" for path, methods in paths.items() for method in methods}
    names |= {kind.uri.rpartition(":")[2] for kind in Kind} | {each.name.upper() for each in fields(conf.Api)}
    names |= {*declarations._PROVIDER, *declarations._OPERATION, *declarations._STAGE} - {"stages"}
    assert names - set(re.findall(r"`([^`\n]+)`", PAGE)) == set()
