import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing as closing_connection
from datetime import timedelta

import pytest
from django.apps import apps
from django.conf import settings
from django.core.management import CommandError
from django.db import IntegrityError, connection, connections, transaction
from django.db.models import F

from reconcile import Done, KeyConflict, Rejected, signals
from reconcile.access import roles
from reconcile.cases import controls, notes
from reconcile.core.states import Source
from reconcile.db import clock as engine_clock
from reconcile.db import django_internals
from reconcile.engine import cancel, evidence, subjects
from reconcile.models import Attempt, Evidence, OperationRecord, Stage
from reconcile.models.access import AuditEntry
from reconcile.models.cases import Case
from reconcile.models.console import Allowance
from reconcile.models.webhooks import WebhookEvent
from reconcile.proposals import closing, proposing
from reconcile.providers.events import Event
from reconcile.restores import detection
from reconcile.retention import erasure, pruning
from reconcile.webhooks import matching, storing
from tests.site import running
from tests.support import new_task, stage_of

DAY = 86_400
BUYER = "buyer@example.com"


def tables_with(text):
    models = [*apps.get_app_config("reconcile").get_models(), *apps.get_app_config("auth").get_models()]
    return {model.__name__ for model in models if text in str(list(model.objects.values_list()))}


def tell(record, outcome, name=None):
    return evidence.take(evidence.Report(stage_of(record, name).id, outcome, Source.WEBHOOK))


@pytest.fixture
def ages(configure):
    configure(RETENTION={"ERASE_AFTER": timedelta(days=30), "PURGE_AFTER": timedelta(days=90)})


@pytest.fixture
def operator(django_user_model):
    user = django_user_model.objects.create_user(
        "operator@example.com", "operator@example.com", last_name="Surname"
    )
    roles.give(user, "operator", "on-call")
    return user


@pytest.fixture
def troubled(notice, clock, operator):
    """A failed operation, its case closed, with the buyer's address in its input, evidence and notes."""
    operation, account = notice(failures_are_final=True)
    record = operation.run("order-1", {"to": [{"email": BUYER}]})
    message = stage_of(record).provider_ref
    tell(record, Done(provider_ref=message, details={"delivered_to": BUYER}))
    tell(record, Rejected(f"{BUYER} bounced", provider_ref=message))
    notes.add(operator, record, f"I wrote to {BUYER}.")
    closing.close_cases(operator, Case.objects.all(), f"{BUYER} has left.")
    assert tables_with(BUYER) >= {"OperationRecord", "Stage", "Evidence", "Note"}
    return operation, account, record


def test_content_goes_first_and_the_operation_later_and_its_key_never_sends_again(
    troubled, ages, clock, command
):
    operation, account, record = troubled
    history, audit = (
        list(Evidence.objects.values_list("at", "kind", "state_after")),
        AuditEntry.objects.count(),
    )
    clock.sleep(29 * DAY)
    assert "0 operations erased" in command("prune")
    clock.sleep(2 * DAY)
    assert "1 operations erased" in command("prune", "--dry-run")
    assert tables_with(BUYER)
    assert "1 operations erased\n0 operations purged" in command("prune")
    assert tables_with(BUYER) == set()
    assert list(Evidence.objects.values_list("at", "kind", "state_after")) == history

    clock.sleep(60 * DAY)
    assert "0 operations erased\n1 operations purged" in command("prune")
    assert not (Stage.objects.exists() or Attempt.objects.exists() or Evidence.objects.exists())
    again = operation.run("order-1", {"to": [{"email": BUYER}]})
    assert (again.id, again.status, len(account.requests())) == (record.id, "failed", 1)
    with pytest.raises(KeyConflict):
        operation.start("order-1", {"to": "other@example.com"})
    assert AuditEntry.objects.count() == audit > 0


def test_by_default_operations_are_kept_for_ever(troubled, clock, command):
    clock.sleep(3650 * DAY)
    assert "kept for ever" in command("prune")
    assert "OperationRecord" in tables_with(BUYER)


def test_open_work_and_work_in_a_case_or_a_proposal_is_never_pruned(notice, ages, clock, command, operator):
    operation, account = notice("neither")
    for key, fault in [("unknown", "drop_reply"), ("proposed", "reject")]:
        account.script(fault)
        operation.run(key)
    closing.close_cases(operator, Case.objects.all(), "Seen.")
    proposing.propose(operator, [stage_of(operation.get("proposed"))], reason="Try again.")
    account.script("reject")
    for key in ("in a case", "done"):
        operation.run(key)
    operation.start("ready")
    clock.sleep(100 * DAY)
    command("prune")
    assert list(OperationRecord.objects.exclude(erased_at=None).values_list("key", flat=True)) == ["done"]


def test_work_that_reopens_after_it_was_chosen_is_left_alone(notice, clock):
    operation, _ = notice()
    record = operation.run("k", {"to": BUYER})
    chosen = list(erasure.finished().values_list("id", flat=True))
    tell(record, Rejected("It bounced."))
    assert (chosen, erasure.purge(erasure.finished(), chosen)) == ([record.id], 0)


def test_the_sweep_prunes_one_small_batch_at_a_time_then_rests(
    notice, ages, clock, monkeypatch, django_assert_num_queries
):
    monkeypatch.setattr(erasure, "BATCH", 2)
    monkeypatch.setattr(pruning, "IN_A_ROW", 1)
    operation, _ = notice()
    operation.start_many([{"key": n} for n in range(5)], batch="b")
    operation.cancel_batch("b")  # They all settle at the same moment.
    clock.sleep(31 * DAY)
    task, seen = new_task("prune").run, []
    while task():
        seen.append(OperationRecord.objects.exclude(erased_at=None).count())
    assert seen == [2, 4, 5]
    with django_assert_num_queries(0):
        task()
    clock.sleep(60 * DAY)
    clock.settle()
    assert OperationRecord.objects.exclude(purged_at=None).exists()


@pytest.mark.postgres
def test_a_pruner_passes_over_the_batch_that_another_has(transactional_db, notice, ages, clock, monkeypatch):
    monkeypatch.setattr(erasure, "BATCH", 2)
    operation, _ = notice()
    ids = [operation.start(key).id for key in "abcde"]
    for id in ids:
        cancel.cancel([id])
    clock.sleep(31 * DAY)
    others = []

    def prune_meanwhile(records, **_):
        if ids[0] in (record.id for record in records):
            with ThreadPoolExecutor(1) as thread:
                others.extend(thread.submit(list, pruning.batches()).result(30))
                thread.submit(connections.close_all)

    signals.operations_erased.connect(prune_meanwhile)
    try:
        assert list(pruning.batches()) == [("operations erased", 2)]
    finally:
        signals.operations_erased.disconnect(prune_meanwhile)
    assert sum(count for _, count in others) == 3
    assert not OperationRecord.objects.filter(erased_at=None).exists()


@pytest.mark.postgres
def test_work_is_not_pruned_while_earlier_work_on_its_subject_cannot_be_told(
    transactional_db, notice, ages, clock, monkeypatch
):
    operation, _ = notice()
    earlier, later = operation.start("earlier"), operation.start("later")
    cancel.cancel([later.id])
    clock.sleep(31 * DAY)
    monkeypatch.setattr(subjects, "followed_by", lambda ids: {earlier.id: {later.id}})
    with closing_connection(django_internals.second_connection()) as other, other.cursor() as cursor:
        cursor.execute("BEGIN")
        cursor.execute("SELECT FROM reconcile_operation WHERE id = %s FOR UPDATE", [earlier.id])
        assert list(pruning.batches()) == [("operations erased", 0)]
    assert erasure.erase(erasure.finished(), [later.id]) == 1


def test_old_webhook_events_and_request_counts_go_unless_still_needed(clock, command):
    now = engine_clock.now()
    for name, status, days in [("old", "applied", 91), ("young", "applied", 89), ("waiting", "pending", 91)]:
        WebhookEvent.objects.create(
            provider="p", event_id=name, status=status, received_at=now - timedelta(days)
        )
    for name, ends in [("over", -1), ("running", 600)]:
        Allowance.objects.create(caller=name, used=1, ends=now.timestamp() + ends)
    command("prune")
    assert set(WebhookEvent.objects.values_list("event_id", flat=True)) == {"young", "waiting"}
    assert Allowance.objects.get().caller == "running"


@pytest.mark.parametrize(
    "given",
    [{"ERASE_AFTER": 30}, {"PURGE_AFTER": "90d"}, {"ERASE_AFTER": 9 * DAY, "PURGE_AFTER": DAY}, {"DAYS": 1}],
)
def test_a_doubtful_retention_setting_is_refused(given, configure, command, db):
    configure(RETENTION=given)
    with pytest.raises(CommandError, match="RETENTION"):
        command("prune")


def test_an_erased_operation_is_not_sent_when_late_news_reopens_it(notice, clock, command):
    operation, account = notice(stages=["a", "b"])
    record = operation.start("k", {"to": BUYER})
    cancel.cancel([record.id], stages=["a"])
    command("erase", "--key", "k", "--yes")
    tell(record, Done(details={"to": BUYER}), "a")
    clock.settle()
    assert (account.requests(), tables_with(BUYER)) == ([], set())
    assert Case.objects.open().get().stage == stage_of(record, "b")


def test_a_customer_is_erased_by_a_value_and_nobody_else_is(troubled, command):
    operation, account, record = troubled
    operation.run(BUYER)
    other = operation.run("order-2", {"to": f"another.{BUYER}"})
    told, audit = [], list(AuditEntry.objects.values())

    def listen(records, **_):
        told.extend(each.input for each in records)

    assert "0 operations would" in command("erase", "--value", BUYER, "--field", "cc")
    assert "0 operations would" in command("erase", "--value", BUYER, "--tenant", "acme")
    assert "2 operations would" in command("erase", "--value", " Buyer@Example.com")
    signals.operations_erased.connect(listen)
    assert "2 operations erased" in command("erase", "--value", BUYER, "--yes")
    assert list(OperationRecord.objects.filter(erased_at=None)) == [other]
    assert sorted(told, key=len) == [{}, record.input]
    command("erase", "--key", "order-2", "--yes")
    assert tables_with(BUYER) == set()
    assert list(AuditEntry.objects.values()) == audit
    assert (operation.run(BUYER).status, len(account.requests())) == ("done", 3)


def test_a_customers_open_work_is_reported_and_left_whole(notice, clock, command):
    operation, _ = notice()
    record = operation.start("k", {"customer": 42})
    with pytest.raises(CommandError, match=f"1 more are open.*Ids: {record.id}"):
        command("erase", "--value", "42", "--yes")
    assert operation.get("k").input == {"customer": 42}
    with pytest.raises(CommandError, match="empty"):
        command("erase", "--value", " ", "--yes")


def test_an_erased_user_has_one_pseudonym_throughout_the_audit_trail(troubled, operator, command):
    operation, _, record = troubled
    proposing.propose(operator, [stage_of(record)], reason="Try again.")
    operation.start("unwanted")
    operation.cancel("unwanted", actor=operator.username)
    before = list(AuditEntry.objects.values_list("id", "at", "action", "actor_pk", "details"))
    assert "would be" in command("erase", "--user", operator.username)
    assert tables_with(operator.username) >= {"AuditEntry", "Evidence", "Proposal", "Note", "User"}

    command("erase", "--user", operator.username, "--yes")
    assert tables_with(operator.username) | tables_with("Surname") == set()
    assert list(AuditEntry.objects.values_list("id", "at", "action", "actor_pk", "details")) == before
    assert set(AuditEntry.objects.values_list("actor", flat=True)) == {f"erased-{operator.pk}"}
    operator.refresh_from_db()
    assert not (operator.is_active or operator.has_usable_password())
    for model in (AuditEntry, Evidence):
        with pytest.raises(IntegrityError), transaction.atomic():
            model.objects.update(actor="someone else")
    with pytest.raises(CommandError, match="no user"):
        command("erase", "--user", "nobody")


def test_erasing_a_user_leaves_a_provider_of_the_same_name_in_the_audit_trail(operator, command):
    controls.pause(operator, "provider", operator.username)
    roles.give(operator, "administrator")
    roles.set_tenants(type(operator).objects.get(), operator, ["acme"])
    command("erase", "--user", operator.username, "--yes")
    assert dict(AuditEntry.objects.values_list("action", "target")) == {
        "pause": "operator@example.com",
        "set_tenants": f"erased-{operator.pk}",
    }


def test_an_erased_users_address_goes_from_the_alerts_that_they_were_sent(
    notice, operator, clock, command, configure, mailoutbox
):
    configure(ALERTS={"EMAIL_TO": [operator.email]})
    operation, account = notice()
    account.script("reject")
    operation.run("k")
    clock.settle(within=60)
    assert mailoutbox[0].to == [operator.email]
    command("erase", "--user", operator.username, "--yes")
    assert tables_with(operator.email) == set()


def test_a_late_webhook_does_not_bring_erased_content_back(
    notice, clock, command, django_capture_on_commit_callbacks
):
    operation, _ = notice()
    stage = stage_of(operation.run("k", {"to": BUYER}))
    command("erase", "--key", "k", "--yes")
    bounce = Rejected(f"{BUYER} bounced", provider_ref=stage.provider_ref)
    storing.store("notice", [Event(id="e1", type="bounce", reference=stage.reference, outcome=bounce)])
    with django_capture_on_commit_callbacks(execute=True):
        matching.match_events()
    assert (stage_of(stage.operation).state, tables_with(BUYER)) == ("unknown", set())


def test_nothing_is_pruned_or_erased_in_what_may_be_productions_database(
    troubled, ages, clock, command, configure
):
    configure(ENVIRONMENT="staging")
    detection.forget()
    clock.sleep(100 * DAY)
    clock.settle(within=60)
    for arguments in (["prune"], ["erase", "--key", "order-1", "--yes"]):
        with pytest.raises(CommandError, match="restore status"):
            command(*arguments)
    assert "OperationRecord" in tables_with(BUYER)
    command("restore", "confirm", "--copy")
    assert "1 operations purged" in command("prune")


@pytest.mark.sqlite
def test_an_erased_user_goes_from_the_standalone_sites_record_of_sign_ins(tmp_path):
    code = """
from axes.models import AccessAttempt, AccessLog
from django.contrib.auth.models import User
from django.core.management import call_command
call_command("migrate", verbosity=0)
User.objects.create_user("Leaver")
for name in ("Leaver", "stayer"):
    AccessLog.objects.create(username=name)
    AccessAttempt.objects.create(username=name.lower(), failures_since_start=1)
call_command("reconcile", "erase", "--user", "Leaver", "--yes")
print(*(each.objects.get().username for each in (AccessLog, AccessAttempt)))
"""
    manage = [sys.executable, settings.ROOT / "manage.py"]
    done = running.run(tmp_path, "shell", "-c", code, program=manage)
    assert done.stdout.endswith("stayer stayer\n"), done.stderr


def test_the_search_for_what_to_erase_reads_no_erased_row(notice, clock, configure):
    configure(RETENTION={"ERASE_AFTER": 3600})
    operation, _ = notice()
    operation.start_many([{"key": n} for n in range(300)], batch="b")
    OperationRecord.objects.update(status="done", settled_at=F("created_at"), erased_at=F("created_at"))
    clock.sleep(DAY)
    with connection.cursor() as cursor:
        cursor.execute("ANALYZE reconcile_operation")
    rows = pruning.due()["operations erased"].order_by("settled_at")
    assert "reconcile_op_unerased" in rows.values_list("id", "settled_at")[: erasure.BATCH].explain()
