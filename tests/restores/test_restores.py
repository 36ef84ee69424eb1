from collections import Counter
from datetime import timedelta

import pytest
from django.core.management import CommandError
from django.db import IntegrityError, connection, transaction
from django.test.utils import CaptureQueriesContext

from reconcile import Rejected
from reconcile.cases import triage
from reconcile.core.states import Source
from reconcile.db import clock as engine_clock
from reconcile.engine import claims, evidence, redo, rounds
from reconcile.engine.batch import locked_batch
from reconcile.engine.capacity import pauses
from reconcile.models import Attempt, Pause, Stage
from reconcile.models.cases import Case
from reconcile.models.installation import UpkeepEntry
from reconcile.restores import detection, recovery
from tests.support import KINDS, stage_of, wait_for


def held():
    return pauses.is_paused(Pause.Scope.RESTORE)


def at_rest():
    return not Stage.objects.exclude(due_at=None, leased_until=None).exists()


def grant(record):
    with locked_batch() as batch:
        (stage,) = batch.lock_stages([stage_of(record).id])
        expires = batch.now + timedelta(hours=1)
        return redo.grant_redo(
            batch,
            stage,
            revision=stage.revision,
            risk="safe",
            expires_at=expires,
            token="t",
            actor="approver",
        )


def test_a_dump_taken_in_mid_run_and_restored_later_causes_no_second_effect(
    notice, workers, backups, command
):
    made = {kind: notice(kind, name=kind, stages=["a", "b"], deadline=30, read_timeout=30) for kind in KINDS}

    def start(keys):
        for operation, _ in made.values():
            operation.start_many([{"key": key} for key in keys], lane="interactive")

    def done():
        return Stage.objects.filter(state="done").count()

    start(range(4))
    worker = workers.start("--lane", "interactive")
    wait_for(lambda: done() == 4 * 4 * 2)
    for _, account in made.values():
        account.script("hang", times=4)
    start(range(4, 8))
    for _, account in made.values():
        account.wait_held(4)
    backups.take()  # Some work is done, some is being sent and some waits.
    for _, account in made.values():
        account.release()
    start(range(8, 10))  # The backup has never heard of these.
    wait_for(lambda: done() == 4 * 10 * 2)
    workers.kill(worker)
    requests = {kind: len(account.requests()) for kind, (_, account) in made.items()}

    backups.restore()
    assert Counter(Stage.objects.values_list("state", flat=True)) == {
        "done": 32,
        "sending": 16,
        "waiting": 16,
    }
    start(range(8, 12))  # The host repeats what it has forgotten, and starts work that is really new.
    workers.start("--lane", "interactive")
    wait_for(held, "the restore to be noticed")
    assert requests == {kind: len(account.requests()) for kind, (_, account) in made.items()}
    assert "64 stages may have been sent" in command("restore", "confirm")
    wait_for(at_rest)

    for kind, (operation, account) in made.items():
        assert account.counts()["duplicates"] == 0
        statuses = Counter(operation.records().values_list("status", flat=True))
        if kind == "neither":
            assert (statuses, len(account.effects())) == ({"done": 4, "unknown": 8}, 20)
            assert not Stage.objects.filter(provider=kind, name="a", state="unknown", concern="").exists()
        else:
            assert (statuses, len(account.effects())) == ({"done": 12}, 24)


@pytest.fixture
def forgotten(notice, clock, backups):
    """Makes a restored database that has forgotten one send."""

    def make(kind="looks_up", restore=backups.restore, **options):
        operation, account = notice(kind, **options)
        operation.run("earlier")
        record = operation.start("forgotten")
        backups.take()
        clock.settle()
        recovery.hold()
        restore()
        detection.forget()
        assert (stage_of(record).state, len(account.effects())) == ("ready", 2)
        return operation, account, record

    return make


def test_without_the_watch_a_restore_does_send_twice(forgotten, clock, monkeypatch):
    _, account, _ = forgotten()
    monkeypatch.setattr(detection, "signs", lambda *_: [])
    clock.settle()
    assert account.counts()["duplicates"] == 1


def test_nothing_is_called_until_the_restore_is_confirmed(forgotten, clock, command):
    operation, account, record = forgotten()
    operation.run("new")
    pauses.resume(Pause.Scope.RESTORE)  # Lifting the hold by hand is no confirmation.
    clock.settle(within=60)
    assert len(account.requests()) == 2
    with pytest.raises(CommandError, match="All calls are held"):
        command("restore", "status")

    assert "2 stages may have been sent" in command("restore", "confirm", "--actor", "operator")
    clock.settle()
    assert (stage_of(record).state, len(account.effects()), account.counts()["duplicates"]) == ("done", 3, 0)
    assert "by operator" in command("restore", "status")
    with pytest.raises(IntegrityError), transaction.atomic():
        UpkeepEntry.objects.all().delete()


def test_a_restore_under_a_connection_that_was_checked_is_noticed(notice, clock, backups, monkeypatch):
    monkeypatch.setattr(detection, "RECHECK_AFTER", 0)
    operation, account = notice()
    operation.run("earlier")
    operation.start("forgotten")
    backups.take()
    clock.settle()
    link = connection.connection
    backups.restore()
    operation.run("forgotten")
    assert (held(), len(account.effects()), connection.connection) == (True, 2, link)


@pytest.mark.sqlite
def test_another_sqlite_file_is_noticed(forgotten, backups):
    forgotten(restore=backups.restore_as_a_new_file)
    assert "another SQLite file" in recovery.hold().reason


def test_a_key_that_may_have_expired_since_the_backup_is_not_sent_again(forgotten, clock, command):
    _, account, record = forgotten("dedupes")
    clock.sleep(3600)
    command("restore", "confirm")
    clock.settle()
    assert (stage_of(record).state, stage_of(record).concern, len(account.requests())) == ("unknown",) * 2 + (
        2,
    )


def test_work_started_after_the_look_first_period_is_sent_at_once(forgotten, clock, command):
    operation, _, _ = forgotten("neither")
    command("restore", "confirm", "--look-first-hours", "2")
    clock.sleep(7100)
    assert operation.run("within").status == "unknown"
    clock.sleep(200)
    assert operation.run("after").status == "done"


def test_a_redo_that_the_backup_forgot_is_not_made_again(notice, clock, backups, command):
    operation, account = notice()
    account.script("reject")
    record = operation.run("k")
    backups.take()
    assert grant(record) == ""
    clock.settle()
    recovery.hold()
    backups.restore()
    command("restore", "confirm", "--look-first-hours", "0")
    clock.sleep(86_400)
    grant(record)
    clock.settle()
    assert (stage_of(record).state, len(account.effects())) == ("done", 1)


def declare_and_confirm(command):
    command("restore", "declare")
    command("restore", "confirm", "--backup-time", (engine_clock.now() - timedelta(hours=1)).isoformat())


def risk_of(record):
    found = redo.assess_redo(stage_of(record), engine_clock.now().timestamp())
    return found.risk, found.why


@pytest.mark.parametrize("was_redone", [True, False])
def test_a_redo_of_closed_work_is_not_safe_after_a_restore_until_it_is_looked_up(
    was_redone, notice, clock, backups, command, admin_user
):
    operation, account = notice()
    account.script("reject")
    record = operation.run("k")
    triage.close(admin_user, list(Case.objects.all()), "The customer no longer wants it.")
    backups.take()
    if was_redone:
        assert grant(record) == ""
        clock.settle()
    backups.restore()
    declare_and_confirm(command)
    clock.settle()
    assert (stage_of(record).state, risk_of(record)) == ("failed", ("may_duplicate", "restored"))

    assert redo.look_up_now([stage_of(record).id]) == 1
    clock.settle()
    assert stage_of(record).state == ("done" if was_redone else "failed")
    assert was_redone or risk_of(record) == ("safe", "proven_absent")
    assert len(account.effects()) == was_redone


def test_a_failure_that_overtakes_restarted_work_does_not_make_a_redo_safe(notice, clock, command):
    operation, account = notice()
    declare_and_confirm(command)
    record = operation.start("k")
    failure = Rejected("Returned.", provider_ref="p-1")
    evidence.take(evidence.Report(stage_of(record).id, failure, Source.WEBHOOK))
    assert risk_of(record) == ("may_duplicate", "restored")

    account.plant("messages", rounds.forgotten_reference(stage_of(record)))
    assert redo.look_up_now([stage_of(record).id]) == 1
    clock.settle()
    assert (stage_of(record).state, len(account.effects())) == ("done", 1)


def test_a_declared_restore_needs_the_time_of_its_backup(notice, clock, command):
    operation, account = notice()
    with pytest.raises(CommandError, match="No restore is waiting"):
        command("restore", "confirm")
    command("restore", "declare")
    record = operation.run("k")
    account.plant("messages", stage_of(record).reference)
    now = engine_clock.now()
    for arguments, message in [
        ((), "Give --backup-time"),
        (("--backup-time", "2026-01-01"), "not a time with a zone"),
        (("--backup-time", (now + timedelta(days=1)).isoformat()), "cannot be later"),
        (("--look-first-hours", "nan"), "from 0 to"),
        (("--copy",), "ENVIRONMENT of its own"),
    ]:
        with pytest.raises(CommandError, match=message):
            command("restore", "confirm", *arguments)
    assert held()
    command("restore", "confirm", "--backup-time", (now - timedelta(hours=1)).isoformat())
    clock.settle()
    assert (stage_of(record).state, len(account.effects()), Attempt.objects.count()) == ("done", 1, 0)


def test_a_move_that_lost_nothing_puts_no_work_in_doubt(notice, clock, command):
    operation, account = notice("neither")
    command("restore", "declare")
    record = operation.run("k")
    command("restore", "confirm", "--nothing-lost")
    clock.settle()
    assert (stage_of(record).state, len(account.effects())) == ("done", 1)


def test_ext_7_a_staging_copy_never_sends_or_looks_up_what_it_copied(notice, clock, command, configure):
    operation, account = notice("both", stages=["a", "b"])
    records = [operation.run("done")]
    for fault in ("reject", "drop_reply"):
        account.script(fault)
        records.append(operation.run(fault, wait=0))
    assert grant(records[1]) == ""
    records.append(operation.start("ready"))
    copied = len(account.requests())

    configure(ENVIRONMENT="staging")
    detection.forget()
    clock.settle(within=60)
    for arguments in ((), ("--nothing-lost",)):
        with pytest.raises(CommandError, match="belongs to 'production'"):
            command("restore", "confirm", *arguments)
    assert "8 copied stages" in command("restore", "confirm", "--copy")
    assert redo.look_up_now(Stage.objects.values_list("id", flat=True)) == 0
    assert grant(records[1]) == "unreadable"
    operation.run("ready")
    operation.cancel("reject")
    clock.settle()
    assert len(account.requests()) == copied
    assert operation.run("its own").status == "done"


def test_a_new_installation_and_a_restart_raise_no_alarm(notice, transactional_db, configure):
    operation, _ = notice()
    for key, name in enumerate(["production", "Production", "prod"]):
        configure(ENVIRONMENT=name)
        assert operation.run(key).status == "done"
        with connection.cursor() as cursor:
            cursor.execute(
                "VACUUM" if connection.vendor == "sqlite" else "VACUUM FULL reconcile_installation"
            )
        connection.close()
    assert recovery.hold() is None


def test_a_connection_that_was_checked_costs_no_query(db, monkeypatch):
    monkeypatch.setattr(detection, "RECHECK_AFTER", 3600)
    detection.check()
    detection.check()
    with CaptureQueriesContext(connection) as queries:
        detection.check()
    assert len(queries) == 0
    monkeypatch.setattr(detection, "RECHECK_AFTER", 0)
    with CaptureQueriesContext(connection) as queries:
        detection.check()
    assert len(queries) == (2 if connection.vendor == "postgresql" else 1)  # The server, and its marks.


@pytest.mark.parametrize("how", ["expires", "is cancelled"])
def test_work_that_was_sent_since_the_backup_and_stopped_after_the_restore_is_still_found(
    how, notice, clock, backups, command
):
    operation, account = notice(operation={"expires_after": 600})
    unwanted = operation.start("unwanted")
    operation.cancel("unwanted")
    operation.run("earlier")
    record = operation.start("forgotten")
    backups.take()
    clock.settle()
    backups.restore()
    detection.forget()
    if how == "expires":
        clock.settle(within=700)
    else:
        operation.cancel("forgotten")
    assert stage_of(record).state == "cancelled"
    assert "1 stages may have been sent" in command("restore", "confirm")
    clock.settle()
    assert (stage_of(record).state, stage_of(unwanted).state) == ("done", "cancelled")
    assert len(account.effects()) == 2


def test_a_second_restore_does_not_cut_the_look_first_period_of_the_first_short(forgotten, clock, command):
    operation, _, _ = forgotten("neither")
    command("restore", "confirm", "--look-first-hours", "48")
    command("restore", "declare")
    command("restore", "confirm", "--backup-time", recovery.hold().since.isoformat())
    clock.sleep(47 * 3600)
    assert operation.run("a nightly job's repeat").status == "unknown"


def test_a_copy_can_be_confirmed_with_a_call_in_flight_that_its_release_does_not_know(
    notice, clock, command, configure
):
    operation, account = notice()
    claims.claim_stage(stage_of(operation.start("k")).id)
    Stage.objects.update(handler="of another release")
    configure(ENVIRONMENT="staging")
    assert "1 copied stages" in command("restore", "confirm", "--copy")
    clock.settle()
    assert (held(), account.requests()) == (False, [])
