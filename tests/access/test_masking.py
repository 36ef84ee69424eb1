import pytest

from reconcile import Rejected
from reconcile.access import masking
from reconcile.cases import reports
from reconcile.console.wording import masking as console_masking
from reconcile.models import OperationRecord
from reconcile.proposals import preview, summary

ADDRESS = "buyer@example.com"


@pytest.fixture
def refused(notice, clock):
    def make(masked, recipient):
        operation, _ = notice(operation={"masked": masked}, stage={"recipient": recipient})
        vars(operation.stages["notify"])["send"] = lambda call: Rejected(f"No mailbox {ADDRESS}.")
        record = operation.start("k", {"customer": {"email": ADDRESS}, "copy": [f"Buyer <{ADDRESS}>"]})
        clock.settle(within=60)
        return record

    return make


@pytest.mark.parametrize(
    ("masked", "recipient"),
    [
        ("email", "customer.email"),
        ("email", "customer"),
        ("customer", "customer.email"),
        ("customer.email", "customer"),
        ("customer.email", "copy"),
    ],
)
def test_a_masked_recipient_is_hidden_from_the_approver_however_it_is_named(
    masked, recipient, refused, staff
):
    told = summary.summarise(preview.preview(staff.operator, refused([masked], recipient).stages.all()))
    assert "[hidden]" in told.recipients[0]
    assert ADDRESS not in str(told)


def test_list_and_show_hide_a_masked_value_that_an_error_repeats(refused):
    (report,) = reports.describe([refused(["email"], "customer")])
    assert report["stages"]["notify"]["attempts"][0]["error"] == "No mailbox [hidden]."


@pytest.mark.parametrize("mask", [masking.Mask, console_masking.Mask])
@pytest.mark.parametrize(
    ("masked", "given"),
    [
        ("customer.email", {"customer": {"email": ADDRESS}, "copy": f"Buyer <{ADDRESS}>"}),
        ("customer.email", {"payer": {"email": ADDRESS}}),
        ("customer.email", {"customer.email": ADDRESS}),
        ("order.customer.email", {"order": [{"customer.email": ADDRESS}]}),
    ],
)
def test_the_console_and_the_api_hide_the_same(mask, masked, given, notice, db):
    operation, _ = notice(operation={"masked": [masked]})
    hiding = mask(operation.start("k", {**given, "note": "Thanks."}))
    assert ADDRESS not in str(hiding.input) + hiding.text(f"No mailbox {ADDRESS}.")
    assert "Thanks." in str(hiding.input)


@pytest.mark.parametrize("mask", [masking.Mask, console_masking.Mask])
def test_even_the_names_in_an_undeclared_operations_input_are_hidden(mask):
    assert mask(OperationRecord(name="gone", version=1, input={ADDRESS: 1})).input in ("[hidden]", "••••••")
