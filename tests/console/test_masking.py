from reconcile.console.wording import stage_summary
from reconcile.console.wording.masking import HIDDEN, Mask

ADDRESS = "buyer@example.com"


def test_a_masked_value_is_hidden_where_a_reply_uses_it_as_a_fields_name(notice, db):
    operation, _ = notice(operation={"masked": ["to"]})
    mask = Mask(operation.start("k", {"to": ADDRESS}))
    assert mask.fields({"refused": {ADDRESS: 550}}) == [("refused", f'{{"{HIDDEN}": 550}}')]
    compared = stage_summary.compare({"expected": {ADDRESS: "sent"}, "found": {ADDRESS: "bounced"}}, mask)
    assert compared == [stage_summary.Difference(HIDDEN, "sent", "bounced", True)]
