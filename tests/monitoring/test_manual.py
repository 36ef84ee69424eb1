"""Runs the examples of the pages on monitoring and deploying, and the recipes that they name."""

import io
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys

import httpx
import pytest
from django.conf import settings
from opentelemetry import trace
from opentelemetry.sdk.trace.export import ConsoleSpanExporter

from tests.manual import examples, page
from tests.monitoring.conftest import TOKEN
from tests.site import running
from tests.support import wait_for

DEPLOY = settings.ROOT / "deploy"
STAND_INS = """
useradd() { :; }
python3() { mkdir -p "$3/bin" && ln -s "$(type -P true)" "$3/bin/pip"; }
systemctl() { for unit; do [[ $unit != reconcile-* ]] || echo "$unit"; done; }
"""


@pytest.mark.skipif(not shutil.which("curl"), reason="needs curl")
def test_the_example_token_and_request_get_the_metrics(live_server, configure, monkeypatch):
    monkeypatch.setenv("METRICS_TOKEN", f"{TOKEN}\n")  # As when it is read from a file.
    exec(examples("monitoring.md")[0], names := {})
    configure(**names["RECONCILE"])
    (line,) = examples("monitoring.md", "sh")
    here = {**os.environ, "METRICS_TOKEN": TOKEN, "no_proxy": "*"}
    line = line.replace("https://shop.example.com", live_server.url)
    assert "reconcile_workers{" in subprocess.check_output(line, shell=True, text=True, env=here)


def test_the_example_set_up_prints_a_stages_span(notice, clock, monkeypatch):
    chosen, printed = [], io.StringIO()
    monkeypatch.setattr(trace, "set_tracer_provider", chosen.append)  # The real one cannot be undone.
    monkeypatch.setattr(trace, "get_tracer_provider", lambda: chosen[0])
    monkeypatch.setattr(
        "opentelemetry.sdk.trace.export.ConsoleSpanExporter", lambda: ConsoleSpanExporter(out=printed)
    )
    exec(examples("monitoring.md")[1], {"receipt": notice(name="receipt")[0]})
    clock.settle()
    assert re.findall(r'"name": "(.+)"', printed.getvalue()) == ["checkout", "receipt.notify send"]
    assert len(set(re.findall(r'"trace_id": "(.+)"', printed.getvalue()))) == 1


def install_under(root):
    """The settings that the page's commands install, and the arguments of each unit that they start."""
    (script,) = examples("production.md", "sh")
    (root / "etc/systemd/system").mkdir(parents=True)
    script = re.sub(r"(?<= )/(?=etc|opt)", f"{root}/", script)
    started = subprocess.check_output(["bash", "-ec", STAND_INS + script], cwd=settings.ROOT, text=True)
    units = [(root / f"etc/systemd/system/{name}.service").read_text() for name in started.split()]
    (file,) = {re.search(r"EnvironmentFile=/(.+)", unit)[1] for unit in units}
    given = dict(pair.split("=", 1) for pair in shlex.split((root / file).read_text(), comments=True))
    return given, [
        re.search(r"ExecStart=/opt/reconcile/bin/reconcile (.+)", unit)[1].split() for unit in units
    ]


@pytest.mark.sqlite
@pytest.mark.long
def test_the_recipes_commands_bring_up_a_site_that_its_probes_and_its_scrape_job_reach(tmp_path):
    given, (migrate, serve, worker) = install_under(tmp_path)
    given |= {"DATABASE_URL": "", "RECONCILE": given["RECONCILE"].replace('""', f'"{TOKEN}"')}
    for arguments in (migrate, ["check", "--deploy", "--fail-level", "WARNING"]):
        done = running.run(tmp_path, *arguments, **given)
        assert done.returncode == 0, done.stderr
    routes = re.findall(r"^\| `(health/\w+)`", page("monitoring.md"), re.MULTILINE)
    probe = re.search(r'\[CMD, python, -c, "(.+)"\]', (DEPLOY / "container/compose.yml").read_text())[1]
    scraped = re.search(r"metrics_path: (.+)", (DEPLOY / "prometheus/scrape.yml").read_text())[1]

    serve = [word.replace("8000", "0") for word in serve]
    with (
        running.Running(tmp_path, *serve, until="http://", **given) as site,
        httpx.Client(base_url=site.url, trust_env=False, timeout=60) as client,
        subprocess.Popen([*running.PROGRAM, *worker], cwd=tmp_path, env=running.environment(**given)) as crew,
    ):
        try:
            wait_for(lambda: [client.get(route).status_code for route in routes] == [200] * 3, "the probes")
            probe = probe.replace("http://127.0.0.1:8000", site.url)
            subprocess.run([sys.executable, "-c", probe], check=True, env=running.environment())
            assert (
                "reconcile_workers{" in client.get(scraped, headers={"Authorization": f"Bearer {TOKEN}"}).text
            )
        finally:
            crew.terminate()
        assert (crew.wait(), site.stop(signal.SIGTERM)) == (0, 0)
