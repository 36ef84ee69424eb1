"""Files that are wrong, disks that are full, and work that other code began."""

import errno
import io
import json
import tempfile
from datetime import timedelta
from pathlib import Path

import pytest
from django.core.files import File
from django.core.files.storage import storages
from django.utils import timezone

from operations.export import files
from operations.export.models import Export
from operations.export.requests import adopt_export
from operations.export.stages import export
from operations.export.storage import WriteOnceStorage, store
from reconcile.errors import Refused
from reconcile.proposals import proposing
from tests.operations.shops import approve_redo, look_again, rows_of, stored
from tests.support import stage_of

NAME = files.name_of("acme", "F-42")


def adopt_e_42(shop, account):
    account.plant("messages", "J-42", id="N-42", status="accepted")
    references = {"file": "F-42", "link": "L-42", "notice": "J-42"}
    began = timezone.now() - timedelta(hours=2)
    adopt_export(shop.merchant, shop.user, {}, key="E-42", input_version=1, started_at=began, **references)
    return export.get("E-42", "acme")


def sends(account):
    return [each for each in account.requests() if each["method"] == "POST"]


def test_e_42_is_judged_stage_by_stage_and_its_repair_revives_the_link_that_was_sent(shop, account, clock):
    files.Content("acme", {}, 1).store_as(NAME)
    before = stored()[0].stat()
    record = adopt_e_42(shop, account)
    clock.settle(within=600)
    expected = {"file": "done", "completion": "missing", "download": "missing", "notify": "unknown"}
    assert (record.states(), stage_of(record, "notify").provider_ref) == (expected, "N-42")
    assert shop.link("E-42") == "/shop/exports/download/L-42/"
    assert shop.client.get(shop.link("E-42")).status_code == 409

    approve_redo(record.stages.filter(state="missing"))
    clock.settle(within=600)
    assert record.states() == {**expected, "completion": "done", "download": "done"}
    assert len(rows_of(shop.download("E-42"))) == 12
    assert "Processing" in shop.page()
    assert [(each.stat().st_ino, each.stat().st_mtime) for each in stored()] == [
        (before.st_ino, before.st_mtime)
    ]
    assert (len(account.effects()), sends(account)) == (1, [])


def test_e_42_raises_one_alert_whose_link_opens_its_page_and_no_ruling_can_settle_it(
    shop, account, clock, configure, mailoutbox, admin_client, admin_user
):
    configure(ALERTS={"EMAIL_TO": ["ops@example.com"]}, BASE_URL="https://ops.example.com")
    files.Content("acme", {}, 1).store_as(NAME)
    record = adopt_e_42(shop, account)
    clock.settle(within=600)
    [alert] = mailoutbox
    link = alert.body.partition("https://ops.example.com")[2].split()[0]
    assert admin_client.get(link).url == f"/ops/operations/{record.id}/"
    for name in ("completion", "download"):
        with pytest.raises(Refused, match="a ruling cannot overrule that"):
            proposing.propose(admin_user, stage_of(record, name), "record", {"outcome": "done"}, "Trust me.")


def test_an_adopted_link_that_has_expired_is_missing_and_is_repaired_in_place(shop, account, clock):
    files.Content("acme", {}, 1).store_as(NAME)
    record = adopt_e_42(shop, account)
    Export.objects.update(completed_at=timezone.now(), link_expires_at=timezone.now())
    clock.settle(within=600)
    assert (record.states()["completion"], record.states()["download"]) == ("done", "missing")
    approve_redo(record.stages.filter(state="missing"))
    clock.settle(within=600)
    assert (shop.client.get("/shop/exports/download/L-42/").status_code, sends(account)) == (200, [])


def _edit(path, change):
    path.write_bytes(change(path.read_bytes()))


def _theirs_under_our_manifest(file, manifest):
    with file.open("wb") as copy:
        files.Content("globex", {}, 1).manifest(copy)


def _replaced_by(*content):
    def replace(file, manifest):
        file.unlink(), manifest.unlink()
        files.Content(*content).store_as(NAME)

    return replace


def _short_with_a_manifest_to_match(file, manifest):
    _edit(file, lambda content: content[: content.rindex(b"acme")])
    claims = {**json.loads(manifest.read_text()), "rows": 11, **files.fingerprint([file.read_bytes()])}
    manifest.write_text(json.dumps(claims))


WRONG = {
    "cut short": (lambda file, manifest: _edit(file, lambda b: b[:-20]), "cut short", "bytes"),
    "empty": (lambda file, manifest: file.write_bytes(b""), "cut short", "bytes"),
    "one cell": (
        lambda file, manifest: _edit(file, lambda b: b.replace(b"10.01", b"99.01")),
        "differs",
        "sha256",
    ),
    "their rows": (_theirs_under_our_manifest, "another merchant", "merchant"),
    "their file": (_replaced_by("globex", {}, 1), "another merchant", "merchant"),
    "other filters": (_replaced_by("acme", {"from": "2020-01-01"}, 1), "not this export", "filters"),
    "other version": (_replaced_by("acme", {}, 2), "not this export", "input_version"),
    "agrees with itself": (_short_with_a_manifest_to_match, "not this export", "rows"),
    "no manifest": (lambda file, manifest: manifest.unlink(), "no readable manifest", "rows"),
    "broken manifest": (
        lambda file, manifest: manifest.write_bytes(b"\xff{"),
        "no readable manifest",
        "rows",
    ),
}


@pytest.mark.parametrize("wrong", WRONG)
def test_a_wrong_file_with_the_right_name_is_missing_and_is_never_offered(wrong, shop, account, clock):
    spoil, reason, field = WRONG[wrong]
    files.Content("acme", {}, 1).store_as(NAME)
    spoil(*stored(), *stored("*.json"))
    record = adopt_e_42(shop, account)
    Export.objects.update(completed_at=timezone.now(), link_expires_at=timezone.now() + timedelta(days=1))
    clock.settle(within=600)

    file = stage_of(record, "file")
    evidence = file.evidence.filter(kind="mismatch").last()
    assert (file.state, file.concern, reason in evidence.reason) == ("missing", "mismatch", True)
    assert evidence.details["expected"][field] != evidence.details["found"][field]
    assert "example.com" not in json.dumps(evidence.details)
    assert record.states()["download"] != "done"
    assert shop.client.get(shop.link("E-42")).status_code == 409
    assert "Download" not in shop.page()


def test_a_wrong_file_stops_the_notice_and_an_approved_redo_stores_the_right_one_beside_it(
    shop, account, clock
):
    record = shop.ask()
    files.Content("globex", {}, 1).store_as(files.name_of("acme", stage_of(record, "file").reference))
    [theirs] = stored()
    content = theirs.read_bytes()
    clock.settle(within=600)
    assert (stage_of(record, "file").state, account.effects()) == ("missing", [])

    assert approve_redo(record.stages.filter(name="file")).risk == "safe"
    clock.settle(within=600)
    assert {row["merchant"] for row in rows_of(shop.download())} == {"acme"}
    assert (len(stored()), theirs.read_bytes(), len(account.effects())) == (2, content, 1)


def test_a_file_damaged_after_it_was_verified_is_not_served_and_gets_a_case(shop, clock):
    record = shop.ask()
    clock.settle()
    _edit(stored()[0], lambda content: content.replace(b"10.01", b"99.01"))
    reply = shop.client.get(shop.link())
    assert (reply.status_code, b"99.01" in reply.content) == (503, False)
    clock.settle(within=600)
    assert (stage_of(record, "file").state, stage_of(record, "file").concern) == ("missing", "mismatch")
    assert "Processing" in shop.page()


def test_a_notice_that_waited_out_its_link_goes_with_a_live_one(shop, account, clock):
    account.script("rate_limit", retry_after="600")
    shop.ask()
    clock.settle(within=60)
    Export.objects.update(link_expires_at=timezone.now())
    clock.settle()
    assert (len(account.effects()), shop.client.get(shop.link()).status_code) == (1, 200)


def test_a_notice_is_not_sent_once_its_file_has_gone(shop, account, clock):
    account.script("rate_limit", retry_after="600")
    record = shop.ask()
    clock.settle(within=60)
    stored()[0].unlink()
    clock.settle()
    assert (account.effects(), stage_of(record, "notify").concern) == ([], "exhausted")


def _storage_fills_up(patch):
    def chunks(file, size):
        yield file.read(100)
        if isinstance(file.file, io.BytesIO):  # The manifest still fits.
            yield file.read()
        else:
            raise OSError(errno.ENOSPC, "No space left on device")

    patch.setattr(File, "chunks", chunks)


def _spool_fills_up(patch):
    if not Path("/dev/full").exists():
        pytest.skip("needs /dev/full")
    patch.setattr(tempfile, "TemporaryFile", lambda: open("/dev/full", "w+b"))  # noqa: SIM115


# Storage has taken the manifest by the time that it fills up, so that attempt did write something.
@pytest.mark.parametrize(("fill", "state"), [(_storage_fills_up, "unknown"), (_spool_fills_up, "ready")])
def test_a_full_disk_loses_nothing_and_leaves_no_part_of_a_file(fill, state, shop, account, clock):
    record = shop.ask()
    with pytest.MonkeyPatch.context() as patch:
        fill(patch)
        clock.settle(within=10)
    file = stage_of(record, "file")
    assert (file.state, file.concern, "disk is full" in file.last_error) == (state, "", True)
    assert (stored("*.csv*"), account.effects(), "Processing" in shop.page()) == ([], [], True)
    clock.settle()
    assert (len(rows_of(shop.download())), len(stored("*.csv*")), len(account.effects())) == (12, 1, 1)


def test_a_stored_file_is_never_written_over(tmp_path):
    storage = WriteOnceStorage(tmp_path / "files")
    assert [storage.save("a.csv", io.BytesIO(each)) for each in (b"first", b"second")] == ["a.csv"] * 2
    assert [each.read_bytes() for each in stored("*", tmp_path / "files")] == [b"first"]


def test_storage_that_cannot_be_read_does_not_prove_the_file_absent(shop, account, clock, monkeypatch):
    def refuse(storage, name):
        raise PermissionError(errno.EACCES, "Permission denied")

    monkeypatch.setattr(WriteOnceStorage, "size", refuse)
    record = adopt_e_42(shop, account)
    clock.settle()
    assert record.states()["file"] == "unknown"


def test_the_export_uses_the_projects_own_storage_for_exports(shop, settings, clock):
    settings.STORAGES = {
        **settings.STORAGES,
        "exports": {"BACKEND": "django.core.files.storage.InMemoryStorage"},
    }
    record = shop.ask()
    clock.settle()
    look_again(record)
    clock.settle()
    assert set(record.states().values()) == {"done"}
    assert (len(rows_of(shop.download())), stored()) == (12, [])
    assert store.storage is storages["exports"]
