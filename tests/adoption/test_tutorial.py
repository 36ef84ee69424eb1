"""Follows docs/tutorial.md block by block. Only the ports are changed."""

import difflib
import re
import shutil

import pytest
from django.conf import settings

from reconcile.testing.postgres import free_port
from tests.adoption.projects import Project, wait_for_port

BLOCK = re.compile(r'^```(\w+)(?: title="(.+?)")?\n(.*?)^```$', re.MULTILINE | re.DOTALL)


def patched(text, diff):
    for hunk in diff.split("@@\n"):
        lines = hunk.splitlines()
        old, new = ("".join(f"{line[1:]}\n" for line in lines if line[:1] != other) for other in "+-")
        assert text.count(old) == 1, old
        text = text.replace(old, new)
    return text


def code_of(project):
    return {
        path: list(filter(str.strip, path.read_text().splitlines())) for path in project.folder.rglob("*.py")
    }


def lines_changed(before, after):
    """Lines that were added, removed or rewritten, blank ones apart."""
    return sum(
        max(end - start, new_end - new_start)
        for path in before.keys() | after.keys()
        for kind, start, end, new_start, new_end in difflib.SequenceMatcher(
            None, before.get(path, []), after.get(path, [])
        ).get_opcodes()
        if kind != "equal"
    )


def follow(project, language, title, text):
    """Returns what a `console` block printed."""
    path = project.folder / title
    if language == "python":
        path.write_text(text)
    elif language == "diff":
        path.write_text(patched(path.read_text(), text))
    elif language == "sh" and title:
        project.start(title, "sh", "-c", f"exec {text}")
        if port := re.search(r"--port (\d+)", text):
            wait_for_port(int(port[1]))
    elif language == "sh":
        project.run("sh", "-ec", text)
    else:
        assert language == "console"
        printed = ""
        for command, expected in re.findall(r"^\$ (.*)\n((?:[^$].*\n)*)", text, re.MULTILINE):
            printed += (said := project.run("sh", "-c", command).stdout)
            assert said == expected, command + project.logs()
        return printed
    return ""


@pytest.mark.sqlite
def test_the_tutorial_turns_two_mails_into_one_by_changing_at_most_15_lines(tmp_path):
    if not shutil.which("redis-server"):
        pytest.skip("needs redis-server")
    page = (settings.ROOT / "docs/tutorial.md").read_text()
    ports = {"6390": str(free_port()), "8025": str(free_port())}
    page = re.sub(r"\b(6390|8025)\b", lambda found: ports[found[0]], page)
    before, after = (BLOCK.findall(half) for half in page.split("## 3. Protect it"))
    with Project(tmp_path) as project:
        unsafe = "".join(follow(project, *block) for block in before)
        code = code_of(project)
        safe = "".join(follow(project, *block) for block in after)
        changed = lines_changed(code, code_of(project))
    assert re.findall(r"Mails sent: (\d+)", unsafe) == ["2"]
    assert re.findall(r"Mails sent: (\d+)", safe) == ["1", "1"] and "returned: done" in safe
    assert changed <= 15 and f"changing {changed} lines" in page
