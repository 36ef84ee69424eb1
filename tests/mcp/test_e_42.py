"""An agent and two people repair E-42, on the real demo."""

import shlex

import pytest

from tests.browser import browser  # noqa: F401
from tests.manual import examples
from tests.mcp.agent import process
from tests.operations.shops import stored
from tests.site.running import Demo, run
from tests.site.test_demo import expect_stages, ledger, sign_in

REASON = "Lookups found the file, but <b>no completion</b> and no download. The notice may have arrived."


def states(operation):
    return {name: stage["state"] for name, stage in operation["stages"].items()}


@pytest.mark.long
def test_from_e_42s_key_to_a_draft_that_a_person_must_submit(browser, tmp_path):  # noqa: F811
    from playwright.sync_api import expect

    with Demo(tmp_path) as demo:
        made = run(tmp_path, *shlex.split(*examples("mcp.md", "sh"))[1:], RECONCILE_DATA=str(demo.data))
        assert made.returncode == 0, made.stderr
        with process(tmp_path, f"{demo.url}/api/v1", made.stdout) as agent:
            (found,) = agent.call("search", key="E-42")["items"]
            e_42 = {"operation_id": found["id"]}
            missing = [name for name, state in states(found).items() if state == "missing"]
            evidence = agent.call("read_evidence", **e_42)["items"]
            absent = {each["stage"] for each in evidence if each["kind"] == "absent"}
            assert missing == ["completion", "download"] and absent == set(missing)
            for wrong in ("file", "notify"):
                assert f"{wrong}: " in agent.error("draft_redo", **e_42, stages=[*missing, wrong], reason="")
            draft = agent.call("draft_redo", **e_42, stages=missing, reason=REASON)
            assert (draft["state"], draft["risk"], list(draft["stages"])) == ("draft", "safe", missing)

            approver = sign_in(browser, demo, "approver", phone=True)
            operator = sign_in(browser, demo, "operator")
            for page in (approver, operator):
                page.goto(draft["url"])
                expect(page.get_by_text("Drafted by a program (token agent)")).to_be_visible()
                expect(page.get_by_text(REASON)).to_be_visible()
                expect(page.get_by_role("button", name="Approve")).to_have_count(0)
                browser.check(page)
            operator.get_by_role("button", name="Submit").click()
            expect(operator.get_by_role("button", name="Approve")).to_be_disabled()
            assert states(agent.call("read_operation", **e_42)) == states(found)

        approver.reload()
        approver.get_by_role("button", name="Approve").click()
        operator.get_by_role("link", name="E-42").first.click()
        expect_stages(operator, file="Done", completion="Done", download="Done", notify="Unknown")
        assert len(stored("F-42*.csv", demo.data)) == 1
        assert [each["id"] for each in ledger(demo).effects() if "/L-42/" in str(each["body"])] == ["N-42"]
