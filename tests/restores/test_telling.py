"""The hold stops every call but the one that tells of it."""

from reconcile import startup
from reconcile.cases import findings
from reconcile.db import clock as engine_clock
from reconcile.models import Attempt
from reconcile.restores import detection, holds, recovery
from reconcile.worker import heartbeat
from tests.cases.conftest import person, staff  # noqa: F401
from tests.support import sweep_on_demand
from tests.watching.conftest import fake  # noqa: F401

HELD = "[Reconcile] All calls are held"


def test_on_call_hears_of_the_hold_while_work_and_the_backups_alerts_wait(
    notice, backups, clock, configure, mailoutbox
):
    configure(ALERTS={"EMAIL": True, "TEAMS": {"books": {"EMAIL_TO": ["books@example.com"]}}})
    person("on-call", "on-call")
    operation, account = notice()
    operation.run("earlier")
    last_send = Attempt.objects.get().started_at
    operation.start("waiting")
    findings.open_many([findings.Finding("k", "differs")])
    sweep_on_demand()  # Its alert is ready to go when the backup is taken.
    backups.take()
    operation.run("forgotten")
    backups.restore()
    assert recovery.hold()

    clock.sleep(600)
    heartbeat.beat("interactive", swept=True, alive_for=3600)  # Or held work would get a case of its own.
    clock.settle(within=5)
    assert sorted((mail.to, mail.subject) for mail in mailoutbox) == [
        (["books@example.com"], HELD),
        (["on-call@example.com"], HELD),
    ]
    assert len(account.effects()) == 2

    recovery.confirm_restore("shell")
    assert recovery.looking_first().since == last_send  # Those alerts are no sign of a later backup.
    clock.settle(within=5)
    assert [mail.subject for mail in mailoutbox if mail.to == ["books@example.com"]] == [
        HELD,
        "[Reconcile] Calls are no longer held",
    ]
    subjects = [mail.subject for mail in mailoutbox if mail.to == ["on-call@example.com"]]
    assert "[Reconcile] Resolved: All calls are held" in subjects


def test_an_alert_about_a_hold_that_is_over_is_not_sent(db, clock, configure, mailoutbox):
    configure(ALERTS={"EMAIL_TO": ["desk@example.com"]})
    recovery.hold()
    recovery.declare("shell")
    sweep_on_demand()
    recovery.confirm_restore("shell", engine_clock.as_datetime(0))
    clock.settle(within=30)
    assert HELD not in [mail.subject for mail in mailoutbox]


def test_a_watched_job_that_fails_after_a_restore_is_no_sign_of_a_later_backup(notice, backups, clock, fake):  # noqa: F811
    operation, _account = notice()
    operation.run("earlier")
    last_send = Attempt.objects.get().started_at
    backups.take()
    operation.run("forgotten")
    backups.restore()
    clock.sleep(3600)
    fake.run(lambda: 1 / 0)
    detection.forget()
    for task in startup.periodic_tasks()[:2]:  # In a sweep's order, with nothing else to notice the restore.
        task.run()
    assert Attempt.objects.count() == 2 and holds.current()
    assert recovery.last_known_send() == last_send
