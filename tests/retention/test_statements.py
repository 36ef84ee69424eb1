"""Retention and erasure reach a statement's file and lines."""

import gzip

import pytest
from django.core.management import CommandError

from reconcile.access import roles
from reconcile.models.statements import Statement
from reconcile.proposals import approvals
from reconcile.restores import detection
from reconcile.statements import erasure, service, storage
from reconcile.statements.finder import Scope
from tests.statements.files import as_csv, as_xlsx
from tests.support import new_task

BUYER = "zoë&co@example.com"


def rows(note="", reference="r1"):
    return [["reference", "status", "note"], [reference, "succeeded", note]]


@pytest.fixture
def operator(django_user_model, db):
    user = django_user_model.objects.create_user("operator")
    roles.give(user, "operator")
    return user


@pytest.fixture
def upload(notice, clock, operator):
    notice("neither")
    return lambda *blocks: service.receive(operator, "march", blocks, Scope("notice"))


def kept():
    return set(Statement.objects.filter(parts__isnull=False))


def hourly_pass():
    task = new_task("prune").run
    while task():
        pass


def test_a_value_is_found_in_any_file_and_only_as_a_whole_word(upload, command):
    text = as_csv(rows(f"Paid by {BUYER.upper()}."))
    holding = [upload(text.encode(each)) for each in ("utf-8", "utf-16", "cp1252")]
    upload(as_xlsx(first=rows(), second=[[BUYER]]))
    upload(gzip.compress(text.encode()))
    other = upload(as_csv(rows(f"other.{BUYER}")).encode())
    assert "Also" not in command("erase", "--value", BUYER, "--field", "to", "--yes")
    assert (command("erase", "--value", BUYER).count("Also to be erased"), len(kept())) == (5, 6)
    command("erase", "--value", BUYER, "--yes")
    assert kept() == {other}
    assert "zoë" not in str(list(Statement.objects.exclude(id=other.id).values())).lower()
    assert Statement.objects.get(id=holding[0].id).summary["rows"] == 1


def test_a_value_is_found_across_the_blocks_of_a_large_file(upload, command, monkeypatch):
    text = as_csv(rows(BUYER), lineterminator="\n")
    monkeypatch.setattr(erasure, "BLOCK", text.index("@"))
    upload(text.encode())
    command("erase", "--value", BUYER, "--yes")
    assert kept() == set()


def test_an_applied_statement_loses_the_lines_that_hold_the_value(upload, operator, command, configure):
    configure(ENVIRONMENT="staging")
    statement = upload(as_csv(rows(reference=BUYER)).encode())
    service.apply(operator, statement, statement.digest)
    statement.refresh_from_db()
    assert (statement.has_file, [each.reference for each in storage.rows_of(statement)]) == (False, [BUYER])
    command("erase", "--value", BUYER, "--yes")
    assert kept() == set()


def test_a_statement_goes_by_age_but_never_from_under_its_proposal(
    upload, operator, clock, command, configure
):
    configure(RETENTION={"ERASE_AFTER": 3600})
    proposed = upload(as_csv(rows(BUYER)).encode())
    proposal = service.apply(operator, proposed, proposed.digest)
    upload(as_csv(rows(reference="r2")).encode())
    clock.sleep(3601)
    young = upload(as_csv(rows(reference="r3")).encode())
    assert "1 statements erased" in command("prune")
    with pytest.raises(CommandError, match=f"statement {proposed.id}. It is .* in an open proposal"):
        command("erase", "--value", BUYER, "--yes")
    assert kept() == {proposed, young}
    approvals.revoke(operator, proposal)
    command("prune")
    assert kept() == {young}


def test_keep_for_spares_a_statement_until_its_proposal_has_ended(upload, operator, clock, configure):
    configure(STATEMENTS={"KEEP_FOR": 3600})
    proposed, abandoned, _ = (upload(as_csv(rows(reference=each)).encode()) for each in "abc")
    Statement.objects.filter(id=abandoned.id).update(state="matching", digest="")  # Its request died.
    proposal = service.apply(operator, proposed, proposed.digest)
    clock.sleep(3601)
    hourly_pass()
    assert kept() == {proposed}
    approvals.revoke(operator, proposal)
    clock.sleep(3601)
    hourly_pass()
    assert kept() == set()


def test_keep_for_waits_while_a_copy_is_unconfirmed(upload, clock, configure, command):
    clock.settle(within=60)
    statement = upload(as_csv(rows()).encode())
    configure(ENVIRONMENT="staging")
    detection.forget()
    clock.settle(within=60)
    clock.sleep(91 * 86_400)
    hourly_pass()
    assert kept() == {statement}
    command("restore", "confirm", "--copy")
    assert "1 statements erased" in command("prune")
