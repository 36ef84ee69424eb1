import shutil
import subprocess

import pytest

from reconcile.mcp import server
from tests.mcp.agent import connected, process

CALL = "def fetch_{0}():\n    return requests.get('https://shop.example/{0}')\n"


@pytest.fixture
def project(tmp_path, monkeypatch):
    (folder := tmp_path / "project").mkdir()
    (folder / "calls.py").write_text("import requests\n" + "".join(map(CALL.format, range(21))))
    monkeypatch.chdir(folder)
    return folder


@pytest.fixture
def agent(project):
    with connected(server.build(None)) as made:
        yield made


@pytest.mark.long
def test_a_real_process_with_no_site_offers_only_the_review(project):
    with process(project) as agent:
        assert list(agent.tools()) == ["review"]
        assert agent.call("review")["counts"]["findings"] == 21


def test_findings_come_in_pages_with_the_codes_own_words_marked(agent, project):
    (project / "obey me.py").write_text("def (")
    first = agent.call("review")
    last = agent.call("review", start=first["next"])
    assert [each["line"] for each in first["items"] + last["items"]] == list(range(3, 44, 2))
    assert (last["next"], last["items"][0]["rule"]) == (None, "no_timeout")
    assert "fetch_20" in str(last["items"][0]["chain"]["untrusted"])
    assert agent.call("review", part="unresolved")["items"][0]["path"] == {"untrusted": "obey me.py"}


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
def test_a_diff_gives_only_what_is_new(agent, project):
    git = ["git", "-c", "user.name=Test", "-c", "user.email=test@example.com"]
    for command in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "First"]):
        subprocess.run([*git, *command], check=True, capture_output=True)
    (project / "new.py").write_text("import requests\n" + CALL.format("new"))
    assert [each["path"] for each in agent.call("review", diff="HEAD")["items"]] == [{"untrusted": "new.py"}]
    assert "no-such-ref" in agent.error("review", diff="no-such-ref")


def test_a_path_outside_the_working_directory_is_refused(agent, project):
    (project.parent / "private.py").write_text("import requests\n" + CALL.format("private"))
    (project / "link").symlink_to(project.parent)
    for path in ("..", str(project.parent / "private.py"), "link", "a\0"):
        assert "Give a path inside" in agent.error("review", path=path)
    assert "does not exist" in agent.error("review", path="typo")
