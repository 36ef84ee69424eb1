"""The package as a user gets it. Nothing is downloaded: the new environment borrows this one's libraries."""

import re
import shutil
import signal
import site
import subprocess
import sys
import venv

import pytest
from django.conf import settings

from tests.site.running import Demo, environment, run

pytestmark = pytest.mark.sqlite

GIT = ["git", "-c", "user.name=Tests", "-c", "user.email=tests@example.com", "-c", "commit.gpgsign=false"]
FIND_TEMPLATE = "from django.template.loader import get_template as get; print(get('site/error.html').origin)"


def call(*command, cwd=None):
    done = subprocess.run(command, cwd=cwd, env=environment(PYTHONPATH=""), capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    for needed in ("pip", "hatchling"):
        pytest.importorskip(needed, reason=f"needs {needed}")
    copy = tmp_path_factory.mktemp("source")
    for name in ("reconcile", "operations", "templates"):
        shutil.copytree(settings.ROOT / name, copy / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(settings.ROOT / name, copy)
    return copy


def install(folder, *what):
    venv.create(folder / "venv", symlinks=True)
    [packages] = folder.glob("venv/lib/*/site-packages")
    (packages / "borrowed.pth").write_text("\n".join(site.getsitepackages()))
    offline = ["--no-index", "--no-deps", "--no-build-isolation", "--disable-pip-version-check"]
    call(
        folder / "venv/bin/python",
        "-m",
        "pip",
        "install",
        *offline,
        "--ignore-installed",
        "--no-compile",
        *what,
    )
    return {"program": [str(folder / "venv/bin/reconcile")], "PYTHONPATH": ""}


def assert_it_has_its_styles(demo):
    visitor = demo.visitor("merchant")
    for page in (visitor.get("/demo/"), visitor.get("/shop/exports/")):
        assert "E-42" in page.text
        styles = visitor.get(re.search(r'rel="stylesheet" href="([^"]+)"', page.text)[1])
        assert styles.headers["Content-Type"].startswith("text/css")
        assert styles.content == (settings.ROOT / "reconcile/static/reconcile/console.css").read_bytes()


@pytest.mark.long
def test_installed_from_a_wheel_the_demo_runs_with_its_styles_and_ctrl_c_stops_it(source, tmp_path):
    call(sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path, cwd=source)
    with Demo(tmp_path, **install(tmp_path, *tmp_path.glob("*.whl"))) as demo:
        assert_it_has_its_styles(demo)
        assert demo.stop(signal.SIGINT, whole_group=True) == 0
        assert demo.err.read_text() == ""


@pytest.mark.long
def test_installed_from_a_git_url_the_demo_runs_with_its_styles_and_nothing_outlives_it(source, tmp_path):
    if not shutil.which("git"):
        pytest.skip("needs git")
    for arguments in (["init"], ["add", "."], ["commit", "--no-verify", "-m", "Everything"]):
        call(*GIT, *arguments, cwd=source)
    with Demo(tmp_path, **install(tmp_path, f"git+{source.as_uri()}")) as demo:
        assert_it_has_its_styles(demo)
        assert demo.stop(signal.SIGKILL) == -signal.SIGKILL


@pytest.mark.long
def test_an_editable_install_uses_the_checkouts_own_templates(source, tmp_path):
    install(tmp_path, "-e", source)
    python = [str(tmp_path / "venv/bin/python"), "-m", "django"]
    bare = {"DJANGO_SETTINGS_MODULE": "reconcile.site.bare_settings", "PYTHONPATH": ""}
    found = run(tmp_path, "shell", "--no-imports", "-c", FIND_TEMPLATE, program=python, **bare)
    assert found.stdout.strip() == str(source / "templates/site/error.html"), found.stderr
