"""Follows the two tutorials block by block. Only the ports are changed."""

import difflib
import re
import shutil

import pytest

from reconcile.testing.postgres import free_port
from tests.browser import browser  # noqa: F401
from tests.installing.projects import Project, wait_for_port
from tests.manual import blocks, page, session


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
    """Does what one block says. Returns what a `console` block printed."""
    path, printed = project.folder / title, ""
    if language == "python":
        path.write_text(text)
    elif language == "diff":
        path.write_text(patched(path.read_text(), text))
    elif language == "sh" and title:
        project.start(title, "sh", "-c", f"exec {text}")
        if port := re.search(r"(?:--port |127.0.0.1:)(\d+)", text):
            wait_for_port(int(port[1]))
    elif language == "sh":
        project.run("sh", "-ec", text)
    else:
        assert language == "console"
        for command, expected in session(text):
            printed += (said := project.run("sh", "-c", command).stdout)
            assert said == expected, command + project.logs()
    return printed


def on_free_ports(text):
    ports = {port: str(free_port()) for port in ("6390", "8000", "8025")}
    return re.sub("|".join(ports), lambda found: ports[found[0]], text)


def sign_in(tab, address, name):
    tab.goto(address)
    tab.get_by_label("Username").fill(name)
    tab.get_by_label("Password").fill("tutorial")
    tab.get_by_role("button", name="Sign in").click()
    return tab


@pytest.mark.sqlite
@pytest.mark.long
def test_the_first_tutorial_ends_at_an_approved_redo_with_each_mail_sent_once(tmp_path, browser):  # noqa: F811
    text = on_free_ports(page("tutorial.md"))
    installing, *steps, after_the_redo = blocks(text)
    assert "pip install" in installing.text  # `Project` stands in for this step.
    address = re.search(r"<(http:.+?)>", text)[1]

    def choose(tab, role, label):
        assert f"**{label}**" in text
        tab.get_by_role(role, name=label).first.click()

    with Project(tmp_path) as project:
        printed = "".join(follow(project, *block) for block in steps)
        alice = sign_in(browser.open(url=address), address, "alice")
        for label in ("Queue", "order-2", "Preview the redo"):
            choose(alice, "link", label)
        choose(alice, "button", "Submit for approval")
        alice.wait_for_url("**/approvals/*/")
        assert alice.get_by_role("button", name="Approve").is_disabled()

        bob = sign_in(browser.open(url=address), address, "bob")
        choose(bob, "link", "Approvals")
        bob.locator("tbody a").first.click()
        choose(bob, "button", "Approve")
        bob.get_by_text("1 of 1 finished").wait_for()
        alice.close()
        bob.close()
        printed += follow(project, *after_the_redo)
    assert re.findall(r"Status: (\w+)\nMails sent: (\d+)", printed) == [
        ("done", "1"),
        ("incomplete", "0"),
        ("done", "1"),
    ]


@pytest.mark.sqlite
@pytest.mark.long
def test_the_celery_page_turns_two_mails_into_one_by_changing_at_most_15_lines(tmp_path):
    if not shutil.which("redis-server"):
        pytest.skip("needs redis-server")
    text = on_free_ports(page("celery.md"))
    before, after = map(blocks, text.split("### 3. Protect it"))
    with Project(tmp_path) as project:
        unsafe = "".join(follow(project, *block) for block in before)
        code = code_of(project)
        safe = "".join(follow(project, *block) for block in after)
        changed = lines_changed(code, code_of(project))
    assert re.findall(r"Mails sent: (\d+)", unsafe) == ["2"]
    assert re.findall(r"Mails sent: (\d+)", safe) == ["1", "1"] and re.findall(r"gave: (\w+)", safe) == [
        "InDoubt",
        "201",
    ]
    assert changed <= 15 and f"changing {changed} lines" in text
