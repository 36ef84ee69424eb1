from reconcile import Mismatch, Operation, Provider
from reconcile.models import OperationRecord
from reconcile.models.access import AuditEntry
from tests.console.reading import field, keys_in, text_of, told


def test_a_bulk_cancel_covers_what_its_preview_showed_and_reports_what_it_did(world, client_of):
    def start(key):
        given = {"amount": 1000, "currency": "USD", "to": "x"}
        return world.payout.start(key, given, "acme")

    client, doubtful = client_of("operator"), world.unknown_payout("doubtful")
    world.bank.script("rate_limit", retry_after="0", times=None)
    start("failed")
    world.settle()
    world.bank.clear_script()
    start("unsent"), start("goes-first")
    preview = client.get("/ops/operations/cancel/?operation=payout")
    page = text_of(preview)
    assert "Cancel 4 operations" in page and "3 × payout / pay Money not moved $30.00" in page
    assert "May have happened 1 stage." in page

    form = {"do": "cancel", "operation": field(preview, "operation")}
    assert "Say why the work" in text_of(client.post("/ops/operations/cancel/", form))
    assert not AuditEntry.objects.filter(action="cancel").exists()
    world.payout.run("goes-first", {"amount": 1000, "currency": "USD", "to": "x"}, "acme", wait=30)
    start("later")
    message = told(client, "operations/cancel/", reason="Wrong month.", **form)
    assert message == "Operations cancelled: 3. Left as they were, because it did not apply to them: 1."
    world.settle()
    statuses = dict(OperationRecord.objects.values_list("key", "status"))
    cancelled, done = (
        dict.fromkeys(("failed", "unsent"), "cancelled"),
        dict.fromkeys(("goes-first", "later"), "done"),
    )
    assert statuses == {"doubtful": "unknown", **cancelled, **done}
    assert len(world.bank.effects()) == 3 and AuditEntry.objects.filter(action="cancel").count() == 3

    again = client.post("/ops/operations/cancel/", {"do": "preview", "case": world.case_of(doubtful).id})
    assert "None of these can be cancelled" in text_of(again) and "cancelled already" in text_of(again)


def test_cancelled_work_shows_as_cancelled_if_its_wrong_result_does_no_harm(world, client_of):
    filing, disk = Operation("filing"), Provider("disk", dedupes_for=None)
    file = filing.stage(lambda call: Mismatch("Not ours."), name="file", provider=disk, replaceable=True)
    filing.stage(lambda call: None, name="mark", after=file)
    harmless, harmful, client = filing.start("E-44"), world.wrong_charge(), client_of("operator")
    for record in (harmless, harmful):
        told(client, f"operations/{record.id}/", do="cancel", reason="Not wanted.")
    assert keys_in(client.get("/ops/operations/?view=cancelled")) == ["E-44"]
    assert keys_in(client.get("/ops/queue/")) == ["C-19"]
