import pytest
from playwright.sync_api import expect

from tests.debugging.test_logs import REFUSAL, reads_a_missing_field, sends


@pytest.mark.parametrize("phone", [False, True])
def test_a_planted_bug_is_understood_from_the_console(phone, browser, run, bank, staff, tmp_path):
    found = {
        run(reads_a_missing_field, name="bug"): ("KeyError: 'transfer_id'", 'reply["transfer_id"]'),
        run(lambda call: call.input["sum"], name="early", effects_through_call=True): (
            "'sum'",
            "in <lambda>",
        ),
    }
    bank.replies["*"] = (422, REFUSAL)
    found[run(sends, name="refused")] = ("The postcode does not match the city.", "/v1/transfers")
    page = browser.open(staff.operator, phone=phone)
    for stage, (gist, detail) in found.items():
        page.goto(stage.operation.get_absolute_url())
        expect(page.locator(".stage .gist")).to_contain_text(gist)
        page.screenshot(path=tmp_path / f"{stage.provider}.png", full_page=True)
        page.get_by_role("link", name="See the attempt").click()
        expect(page.locator("#attempts details[open]")).to_contain_text(detail)
        browser.check(page)
