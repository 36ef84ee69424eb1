import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from django.conf import settings

from tests.manual import page

DEPLOY = settings.ROOT / "deploy"


def run(program, *arguments):
    found = shutil.which(program) or pytest.skip(f"needs {program}")
    done = subprocess.run([found, *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


def test_the_alert_rules_and_the_manual_name_the_metrics_that_are_served(scrape):
    scrape()
    served = {family.name for family in scrape.families}
    assert set(re.findall(r"reconcile_\w+", (DEPLOY / "prometheus/alerts.yml").read_text())) <= served
    assert set(re.findall(r"`(reconcile_\w+)`", page("monitoring.md"))) == served


def test_the_alert_rules_fire_on_trouble_and_only_then():
    run("promtool", "check", "config", "--syntax-only", DEPLOY / "prometheus/scrape.yml")
    run("promtool", "test", "rules", Path(__file__).with_name("alerts_test.yml"))


def test_systemd_accepts_the_units(tmp_path):
    for unit in (DEPLOY / "systemd").iterdir():
        (tmp_path / unit.name).write_text(
            unit.read_text().replace("/opt/reconcile/bin/reconcile", sys.executable)
        )
    assert "reconcile-" not in run("systemd-analyze", "verify", *tmp_path.glob("*.service"))
