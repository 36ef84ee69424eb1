"""Each condition for going on by itself, with a server that only says that it was promoted.

`test_standbys.py` has real ones.
"""

from datetime import timedelta
from types import SimpleNamespace

import pytest
from django.core.management import CommandError
from django.db import OperationalError, connection, transaction
from django.test.utils import CaptureQueriesContext

from reconcile import Retry, db
from reconcile.db import clock as engine_clock
from reconcile.db.base import Promotion
from reconcile.engine import claims, results, unended_sends
from reconcile.engine.steps import StepResult
from reconcile.errors import Refused
from reconcile.models import Stage, Worker
from reconcile.models.cases import Incident
from reconcile.models.installation import UpkeepEntry
from reconcile.restores import detection, failover, fingerprint, holds, recovery, witness
from reconcile.worker import heartbeat
from tests.manual import examples
from tests.support import stage_of

pytestmark = pytest.mark.sqlite
LONGEST_CALL = 11


class Server:
    def __init__(self, clock):
        self.clock, self.marks = clock, {"timeline": "00000001", "server": "1"}
        self.promotion, self.is_synchronous, self.run = None, True, 1

    def promote(self, timelines=1, up_for=1000, streamed=True):
        self.clock.sleep(1)
        self.promotion = Promotion(engine_clock.now(), up_for) if streamed else None
        self.clock.sleep(1)
        self.marks["timeline"] = f"{int(self.marks['timeline'], 16) + timelines:08X}"
        detection.forget()


@pytest.fixture
def server(transactional_db, clock, monkeypatch, configure):
    made, dialect = Server(clock), type(db.dialect())
    monkeypatch.setattr(fingerprint, "read", lambda names=None: dict(made.marks))
    monkeypatch.setattr(dialect, "bind_to_server", lambda _: made.run)
    monkeypatch.setattr(dialect, "promotion", lambda _: made.promotion)
    monkeypatch.setattr(dialect, "waits_for_a_standby", lambda _: made.is_synchronous)
    monkeypatch.setattr(dialect, "has_lost_markers", lambda _: False)
    exec(examples("failovers.md")[0], names := {})
    configure(**names["RECONCILE"], MAX_RUN_TIME=10)
    heartbeat.beat("interactive")
    return made


def how_it_goes_on(clock, wait=LONGEST_CALL):
    for seconds in (0, wait):
        clock.sleep(seconds)
        detection.check()
        failover.go_on()
    return "held" if holds.current() else UpkeepEntry.objects.latest("id").action.removesuffix("_confirmed")


def another_worker(name="elsewhere:1"):
    heartbeat.beat("interactive", name=name)


def lose_a_marker(operation):
    """The stage is as it was, while this process remembers the commit."""
    record = operation.start("lost")
    with transaction.atomic():
        claimed = claims.claim_stage(stage_of(record).id)
        committed = [callback for _, callback, _ in connection.run_on_commit]
        transaction.set_rollback(True)
    for callback in committed:
        callback()
    return record, claimed


def test_work_goes_on_at_once_when_every_worker_finds_its_commits(server, notice, clock):
    operation, account = notice("neither")
    operation.run("before")
    for key in ("after", "after another"):
        server.promote()
        assert how_it_goes_on(clock, wait=0) == "move"
        assert operation.run(key).status == "done"
        heartbeat.beat("interactive")
    assert (len(account.effects()), Incident.objects.exclude(resolved_at=None).count()) == (3, 2)


DOUBTS = {
    "the host declares nothing": lambda s: s.configure(
        FAILOVER={"CONFIRM_CAUTIOUSLY": True}, MAX_RUN_TIME=10
    ),
    "a marker is lost": lambda s: lose_a_marker(s.notice()[0]),
    "a heartbeat is lost": lambda s: Worker.objects.update(seen_at=engine_clock.now() - timedelta(seconds=9)),
    "the primary did not wait": lambda s: (
        vars(s.server).update(is_synchronous=False),
        heartbeat.beat("interactive"),
    ),
    "the server started after the heartbeat": lambda s: s.clock.sleep(20),
}


@pytest.mark.parametrize("doubt", DOUBTS)
def test_it_goes_on_only_cautiously_and_after_the_calls_in_flight_if(doubt, server, notice, clock, configure):
    DOUBTS[doubt](SimpleNamespace(server=server, notice=notice, clock=clock, configure=configure))
    server.promote(up_for=10)
    assert how_it_goes_on(clock, wait=LONGEST_CALL - 1) == "held"
    assert how_it_goes_on(clock, wait=1) == "restore"
    assert recovery.looking_first().since == server.promotion.last_commit_at


def test_without_the_cautious_choice_a_lost_marker_waits_for_a_time(
    server, notice, clock, configure, command
):
    configure(FAILOVER={"LOSES_NO_COMMIT": True})
    operation, _ = notice()
    record, _ = lose_a_marker(operation)
    clock.sleep(1)
    claims.claim_stage(stage_of(record).id)  # The new server gives out the same ids.
    server.promote()
    assert how_it_goes_on(clock) == "held"
    configure(MAX_RUN_TIME=3600)  # Or the command's checks refuse the examples' deadlines.
    with pytest.raises(CommandError, match="one of its commits was lost"):
        command("restore", "status")
    with pytest.raises(Refused, match="a commit was lost"):
        recovery.confirm_move("shell")


@pytest.mark.parametrize("way", ["move", "restore"])
def test_it_goes_on_though_the_new_servers_clock_is_behind(way, server, clock):
    server.is_synchronous = way == "move"
    heartbeat.beat("interactive")
    server.promote()
    server.promotion = Promotion(engine_clock.now() + timedelta(seconds=30), 1000)
    assert how_it_goes_on(clock) == way


def test_a_hold_that_the_old_primary_had_stays(server, clock, configure):
    configure(ENVIRONMENT="staging")
    assert recovery.hold()
    configure(ENVIRONMENT="production")
    server.promote()
    assert how_it_goes_on(clock) == "held"


def test_a_restart_neither_holds_calls_for_a_lost_heartbeat_nor_unsays_a_lost_marker(server, notice):
    Worker.objects.all().delete()
    server.run += 1
    assert not recovery.hold()
    lose_a_marker(notice()[0])
    for _ in range(2):
        server.run += 1
        assert recovery.hold() and holds.has_lost_a_commit()


def test_a_worker_is_not_taken_for_ended_because_an_earlier_one_had_its_name(server, clock):
    witness.forget()  # It is alive, and has not reported.
    Worker.objects.update(started_at=engine_clock.now() - timedelta(days=1))
    server.promote()
    assert "has not reached" in failover.why_held(recovery.hold())


def test_it_stays_held_while_any_of_these_is_so(server, clock, configure):
    server.promote()
    held = recovery.hold()
    promoted, timeline = server.promotion, server.marks["timeline"]

    def why():
        return failover.judge(held).why_held

    assert why() == ""
    for name, value, before in [("timeline", "00000003", timeline), ("server", "2", "1")]:
        server.marks[name] = value
        assert "not a streaming standby" in why()
        server.marks[name] = before
    server.promotion = None
    assert "not a streaming standby" in why()
    server.promotion = promoted
    configure(ENVIRONMENT="staging")
    assert "not a streaming standby" in why()
    configure(ENVIRONMENT="production")
    Worker.objects.update(name="elsewhere:1/interactive")
    assert "elsewhere:1 has not reached" in why()
    Worker.objects.all().delete()
    assert "No worker" in why()
    recovery.declare("shell")
    assert "was declared" in why()


def test_nothing_is_automatic_by_default(server, clock, configure):
    configure(FAILOVER={})
    server.promote()
    assert (how_it_goes_on(clock), failover.why_held(holds.current())) == ("held", "")


def test_a_worker_that_is_seen_to_have_died_allows_only_the_cautious_way(server, clock, monkeypatch):
    another_worker()
    server.promote()
    assert how_it_goes_on(clock) == "held"
    monkeypatch.setattr(unended_sends, "is_running", lambda name, *_: name != "elsewhere:1")
    assert how_it_goes_on(clock) == "restore"


@pytest.mark.parametrize("second_failover", [False, True])
def test_a_call_that_outlasts_its_deadline_is_waited_for(second_failover, server, notice, clock, monkeypatch):
    if second_failover:  # It comes before the worker's next heartbeat.
        server.promote()
        assert how_it_goes_on(clock, wait=0) == "move"
    _, claimed = lose_a_marker(notice()[0])
    monkeypatch.setattr(unended_sends, "calls", {(claimed.stage_id, 1)})
    monkeypatch.setattr(unended_sends, "is_running", lambda *_: True)
    server.promote()
    assert how_it_goes_on(clock, wait=600) == "held"
    unended_sends.calls.clear()
    assert how_it_goes_on(clock, wait=0) == "restore"


def test_a_web_processs_call_is_waited_for_though_no_worker_is_calling(server, clock, monkeypatch):
    monkeypatch.setattr(unended_sends, "is_running", lambda *_: False)
    witness.forget()
    server.promote()
    assert how_it_goes_on(clock, wait=LONGEST_CALL - 1) == "held"
    assert how_it_goes_on(clock, wait=1) == "restore"


@pytest.mark.parametrize("cautiously", [False, True])
def test_a_process_that_comes_late_with_a_lost_marker_holds_calls_again(cautiously, server, notice, clock):
    operation, account = notice()
    record, _ = lose_a_marker(operation)
    account.plant("messages", stage_of(record).reference)
    late = witness._memory
    witness.forget()
    server.promote()
    recovery.confirm_restore("shell") if cautiously else recovery.confirm_move("shell")
    witness._memory = late
    detection.forget()
    operation.run("lost")
    assert (how_it_goes_on(clock), len(account.effects())) == ("restore" if cautiously else "held", 1)
    assert cautiously or "after calls had gone on" in failover.why_held(holds.current())


def test_a_process_that_is_led_back_to_the_old_primary_holds_calls_there(server):
    server.marks["timeline"] = "00000002"
    witness.look(server.marks.copy(), 0)
    server.marks["timeline"] = "00000001"
    assert "the old primary" in recovery.hold().reason


def test_no_call_is_made_for_a_marker_that_commits_after_its_process_has_reported(server, notice):
    record = notice()[0].start("k")
    with pytest.raises(OperationalError, match="failover has replaced"), transaction.atomic():
        claims.claim_stage(stage_of(record).id)
        witness._memory.stay.was_left = True  # As another thread does, on the new primary.
    old = connection.connection
    witness.leave_the_old_server()
    assert connection.connection is not old


def test_the_result_of_a_lost_marker_is_not_taken_for_a_later_sends(server, notice, clock):
    operation, _ = notice("dedupes")
    record, forgotten = lose_a_marker(operation)
    server.promote()
    assert how_it_goes_on(clock) == "restore"
    later = claims.claim_stage(stage_of(record).id)
    assert later.call.attempt == forgotten.call.attempt
    results.report(StepResult(forgotten, [(forgotten.call.reference, Retry("It was not sent."))]))
    results.report(StepResult(forgotten, healthy=False, overran=True))
    assert Stage.objects.get().facts.running.at == later.began


def test_a_commit_costs_no_more_statements(server, notice, configure, monkeypatch):
    monkeypatch.setattr(detection, "RECHECK_AFTER", 3600)
    operation, counts = notice()[0], []
    operation.run("first")
    for key in ("on", "off"):
        with CaptureQueriesContext(connection) as queries:
            operation.run(key)
        counts.append(len(queries))
        configure(FAILOVER={})
        witness.forget()
    assert counts[0] == counts[1]
