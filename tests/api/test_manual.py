"""Holds the manual's page on the HTTP API to the API."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from reconcile.api.problems import Kind
from reconcile.remote import schema
from tests.manual import examples, page
from tests.support import stage_of


def test_the_three_requests_work_as_written(load, live_server, workers, tmp_path):
    if not shutil.which("curl"):
        pytest.skip("needs curl")
    (payout,) = load(*examples("api.md", "toml"))
    (tmp_path / "manage.py").write_text("import runpy; runpy.run_module('django', run_name='__main__')")
    more = {
        "API": f"{live_server.url}/ops/api/v1",
        "RECONCILE_OPERATIONS": "operations.toml",
        "no_proxy": "*",
    }
    environment = workers.environment(env=more)
    environment["PATH"] = f"{Path(sys.executable).parent}:{environment['PATH']}"
    command = ["sh", "-ec", *examples("api.md", "sh")]
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.stdout == "done\n", done.stderr
    assert stage_of(payout.get("invoice-7")).provider_ref == "tr_1"


def test_every_route_problem_and_key_is_on_the_page(client):
    paths = client.get("/ops/api/v1/openapi.json").json()["paths"]
    names = {f"{method.upper()} {path}" for path, methods in paths.items() for method in methods}
    names |= {kind.uri.rpartition(":")[2] for kind in Kind}
    tables = (schema.ProviderTable, schema.OperationTable, schema.StageTable)
    names |= {key for table in tables for key in table.model_fields} - {"stages"}
    assert names - set(re.findall(r"`([^`\n]+)`", page("api.md"))) == set()
