"""Real standbys and recoveries under real workers, judged on the provider's ledger.

Workers reach the primary through a proxy, which stands for the address that a failover moves.
"""

import shutil
import signal
import subprocess
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, suppress
from pathlib import Path
from types import SimpleNamespace

import pytest
from django.core.management import call_command
from django.db import OperationalError, connection

from reconcile.core import registry
from reconcile.models import Attempt, Stage, Worker
from reconcile.models.cases import Incident
from reconcile.models.installation import UpkeepEntry, Witness
from reconcile.restores import detection, failover, holds, recovery, witness
from reconcile.testing.postgres import Postgres, find_binaries, free_port
from reconcile.testing.proxy import TcpProxy
from reconcile.worker import heartbeat
from tests.installing.projects import pgbouncer_command, wait_for_port
from tests.restores.servers import ask, using
from tests.support import Workers, wait_for

pytestmark = pytest.mark.postgres
SMALL = {"fsync": "off", "shared_buffers": "16MB", "wal_keep_size": "128MB"}
PROCESSES = 3


@pytest.fixture(scope="module")
def migrated(django_db_blocker):
    if not find_binaries():
        pytest.skip("needs initdb")
    with Postgres(settings=SMALL) as server:
        ask(server, "CREATE ROLE shop LOGIN")
        ask(server, "CREATE DATABASE shop OWNER shop")
        with django_db_blocker.unblock(), using(server):
            call_command("migrate", verbosity=0)
        yield server


class Cluster:
    def __init__(self, stack, migrated, workers):
        self.stack, self.workers, self.is_pooled = stack, workers, False
        self.primary = self.backup_of(migrated).start()
        self.address = stack.enter_context(TcpProxy("127.0.0.1", self.primary.port))
        stack.enter_context(using(self.primary))
        stack.callback(workers.stop_all)

    def backup_of(self, server, **settings):
        copy = Postgres(settings=SMALL | settings)
        self.stack.callback(copy.close)
        copy.run("pg_basebackup", "--dbname", server.url, "-D", copy.data, "--checkpoint=fast", "--no-sync")
        return copy

    def standby(self, name, port=0, **settings):
        source = f"host=127.0.0.1 port={port or self.primary.port} user=postgres application_name={name}"
        server = self.backup_of(self.primary, primary_conninfo=source, **settings)
        (server.data / "standby.signal").touch(0o644)
        server.start()
        wait_for(lambda: self.state_of(name), "the standby to stream")
        return server

    def state_of(self, name):
        found = f"FROM pg_stat_replication WHERE application_name = '{name}' AND state = 'streaming'"
        return ask(self.primary, f"SELECT max(sync_state) {found}")

    def wait_for_standby(self, name):
        ask(self.primary, f"ALTER SYSTEM SET synchronous_standby_names = '{name}'")
        ask(self.primary, "SELECT pg_reload_conf()")
        wait_for(lambda: self.state_of(name) == "sync", "the standby to be synchronous")

    def start_workers(self):
        """Two of the interactive lane, and an idle one of the bulk lane."""
        env = {"DATABASE_URL": f"postgres://shop@127.0.0.1:{self.address.port}/shop"}
        self.workers.start(env=env)
        self.workers.start("--lane", "interactive", env=env)
        wait_for(lambda: Worker.objects.count() == PROCESSES, "the workers to start", timeout=180)

    def use_pgbouncer(self):
        """The test's own connection then outlives each server."""
        folder, port = Path(self.stack.enter_context(tempfile.TemporaryDirectory())), free_port()
        database = {**connection.settings_dict, "PORT": self.address.port}
        pooler = self.stack.enter_context(subprocess.Popen(pgbouncer_command(folder, port, database)))
        self.stack.callback(pooler.kill)
        wait_for_port(port)
        self.stack.enter_context(using(SimpleNamespace(port=port)))
        self.is_pooled = True

    def wait_until_level(self, standby):
        written = ask(self.primary, "SELECT pg_current_wal_flush_lsn()::text")
        wait_for(lambda: ask(standby, f"SELECT pg_last_wal_replay_lsn() >= '{written}'"), "the replay")

    def move_to(self, server):
        wait_for(lambda: not ask(server, "SELECT pg_is_in_recovery()"), "the recovery to end")
        self.address.upstream = "127.0.0.1", server.port
        self.address.cut_all()
        if not self.is_pooled:
            self.stack.enter_context(using(server))

    def fail_over_to(self, standby):
        self.primary.crash()
        ask(standby, "SELECT pg_promote()")
        self.move_to(standby)
        self.primary = standby


def forget_the_examples():
    """The cautious confirmation would wait for their deadlines, which are minutes long."""
    for handler, stage in list(registry.handlers.items()):
        if not stage.operation.internal:
            del registry.handlers[handler]


@pytest.fixture
def cluster(migrated, django_db_blocker, declare, tmp_path, configure):
    defaults = {"POLL_INTERVAL": 3, "SWEEP_INTERVAL": 15}
    configure(FAILOVER={"LOSES_NO_COMMIT": True, "CONFIRM_CAUTIOUSLY": True}, **defaults)
    declare(forget_the_examples)
    with django_db_blocker.unblock(), ExitStack() as stack:
        yield Cluster(stack, migrated, Workers(declare.made, tmp_path))


def under_load(cluster, notice, count):
    """The provider does not deduplicate, so a second send is a second effect."""
    operation, account = notice(deadline=8, read_timeout=8, rate="30/s")
    cluster.start_workers()
    operation.start_many([{"key": key} for key in range(count)], lane="interactive")
    wait_for(lambda: len(account.effects()) >= 30)
    return operation, account


def confirmation():
    return UpkeepEntry.objects.filter(action__endswith="_confirmed").first()


def assert_that_it_ends_with_no_second_effect(account, count):
    """A marker whose commit was cut off by the crash has no call, so its stage is missing."""
    wait_for(lambda: not Stage.objects.exclude(state__in=["done", "missing"]).exists(), timeout=180)
    states = Counter(Stage.objects.filter(provider="notice").values_list("state", flat=True))
    print(f"{dict(states)}, and at the provider {account.counts()}")
    assert (account.counts()["duplicates"], len(account.effects())) == (0, states["done"])
    assert states.total() == count and states["done"] > count * 0.8
    assert Incident.objects.get(reason="calls_held").resolved_at


def test_calls_go_on_by_themselves_on_a_synchronous_standby(cluster, notice):
    standby = cluster.standby("near")
    cluster.wait_for_standby("near")
    _, account = under_load(cluster, notice, 300)
    account.script("slow_before", times=5, seconds=2)
    wait_for(lambda: len(account.effects()) >= 45)
    cluster.fail_over_to(standby)
    promoted_at = time.monotonic()

    confirmed = wait_for(confirmation, "calls to go on")
    markers = Attempt.objects.filter(started_at__gt=confirmed.at).order_by("id")
    wait_for(lambda: any(account.effects(marker.reference) for marker in markers[:1]), "a new call")
    print(f"Calls resumed {time.monotonic() - promoted_at:.1f} s after the promotion.")
    assert (confirmed.action, confirmed.actor, recovery.looking_first()) == (
        "move_confirmed",
        "automatic",
        None,
    )
    assert_that_it_ends_with_no_second_effect(account, 300)


def test_a_crash_under_load_holds_nothing_even_where_commits_do_not_wait_for_the_disk(cluster, notice):
    ask(cluster.primary, "ALTER SYSTEM SET synchronous_commit = off")
    ask(cluster.primary, "SELECT pg_reload_conf()")
    _, account = under_load(cluster, notice, 120)
    cluster.primary.crash()
    cluster.move_to(cluster.primary.start())
    unsent = Stage.objects.filter(provider="notice", state="ready")
    wait_for(lambda: holds.current() or not unsent.exists(), "the rest to be sent", timeout=120)
    assert (holds.current(), confirmation(), account.counts()["duplicates"]) == (None, None, 0)


def test_an_asynchronous_standby_that_lost_commits_is_confirmed_cautiously(cluster, notice):
    """The declaration is false: the primary waits for a standby, but not for the one that is promoted."""
    link = cluster.stack.enter_context(TcpProxy("127.0.0.1", cluster.primary.port))
    far, _ = cluster.standby("far", link.port), cluster.standby("near")
    cluster.wait_for_standby("near")
    operation, of_the_web = notice(name="web", deadline=8, read_timeout=8)
    _, account = under_load(cluster, notice, 300)
    link.refuse()
    operation.run("of a web process", wait=30)
    witness.forget()  # That process ends.
    account.script("slow_before", times=5, seconds=5)  # These land after the promotion.
    marked = Attempt.objects.count()
    wait_for(lambda: Attempt.objects.count() >= marked + 30)
    marked = Attempt.objects.count()
    cluster.fail_over_to(far)
    promoted_at, lost = time.monotonic(), marked - Attempt.objects.count()

    operation.start("of a web process")
    confirmed = wait_for(confirmation, "calls to go on", timeout=120)
    print(f"{lost} markers were lost. Confirmed {time.monotonic() - promoted_at:.1f} s after the promotion.")
    assert (confirmed.action, confirmed.actor, lost >= 30) == ("restore_confirmed", "automatic", True)
    assert_that_it_ends_with_no_second_effect(account, 300)
    assert len(of_the_web.effects()) == 1


@pytest.mark.parametrize("how", ["to a time", "to the end of an archive", "of a standby with a target"])
def test_a_recovery_stays_held_though_every_worker_finds_its_commits(how, cluster, notice):
    primary, (operation, account) = cluster.primary, notice(deadline=8, read_timeout=8)
    target = {"recovery_target_action": "promote"}
    if how == "of a standby with a target":
        restored = cluster.standby("stops", recovery_target_name="target", **target)
    else:
        restored = cluster.backup_of(primary)
    cluster.standby("near")
    cluster.wait_for_standby("near")
    cluster.start_workers()
    operation.start("of a worker")
    wait_for(Stage.objects.filter(state="done").exists)
    for process in cluster.workers.processes:  # So that their last commits are before the target.
        cluster.workers.signal(process, signal.SIGSTOP)
    moment = ask(primary, "SELECT clock_timestamp()::text, pg_create_restore_point('target')")
    archive = primary.data / "pg_wal"
    if how == "to the end of an archive":
        archive = shutil.copytree(archive, restored.directory / "archive", copy_function=shutil.copyfile)
        archive.chmod(0o755)
    assert operation.run("of a web process", wait=30).status == "done"
    witness.forget()  # That process ends.
    if how != "of a standby with a target":
        restored.settings["restore_command"] = f"cp {archive}/%f %p"
        restored.settings |= {"recovery_target_time": moment, **target} if how == "to a time" else {}
        (restored.data / "recovery.signal").touch(0o644)
        restored.start()
    cluster.move_to(restored)
    for process in cluster.workers.processes:
        cluster.workers.signal(process, signal.SIGCONT)

    assert operation.start("of a web process").status != "done"
    settled = Witness.objects.filter(may_be_calling=False)
    wait_for(lambda: settled.count() == PROCESSES or confirmation(), "every worker's report", timeout=120)
    failover.go_on()
    assert (confirmation(), holds.has_lost_a_commit(), len(account.effects())) == (None, False, 2)
    assert "not a streaming standby" in failover.why_held(holds.current())


def test_a_claim_that_pgbouncer_takes_to_the_new_server_makes_no_call(cluster, notice, monkeypatch):
    monkeypatch.setattr(detection, "RECHECK_AFTER", 3600)  # As for a claim that waits in the pooler.
    link = cluster.stack.enter_context(TcpProxy("127.0.0.1", cluster.primary.port))
    far, (operation, account) = cluster.standby("far", link.port), notice()
    cluster.use_pgbouncer()
    detection.check()
    cluster.wait_until_level(far)
    link.refuse()
    operation.run("lost")
    cluster.fail_over_to(far)
    for _ in range(2):
        with suppress(OperationalError):
            operation.run("lost")
    assert (len(account.effects()), holds.has_lost_a_commit()) == (1, True)


@pytest.mark.parametrize("pooled", [False, True])
def test_a_second_standby_that_takes_the_same_timeline_is_not_taken_for_the_first(
    pooled, cluster, notice, configure
):
    configure(FAILOVER={"LOSES_NO_COMMIT": True}, MAX_RUN_TIME=1, LEASE_GRACE=5)
    first, second, (operation, account) = cluster.standby("near"), cluster.standby("far"), notice()
    cluster.wait_for_standby("near")
    if pooled:
        cluster.use_pgbouncer()
    heartbeat.beat("interactive")
    cluster.wait_until_level(second)
    cluster.fail_over_to(first)
    detection.check(afresh=True)
    failover.go_on()
    assert operation.run("on the first").status == "done"
    cluster.fail_over_to(second)

    def has_reported():
        detection.check(afresh=True)
        return not holds.current() or Witness.objects.filter(may_be_calling=False).exists()

    wait_for(has_reported)
    failover.go_on()
    operation.run("on the first")
    assert (len(account.effects()), confirmation()) == (1, None)
    assert "one of its commits was lost" in failover.why_held(holds.current())


def test_a_process_that_outlives_a_snapshots_restore_holds_calls_but_not_after_a_crash(cluster, notice):
    operation, account = notice()
    operation.run("kept")
    snapshot = cluster.backup_of(cluster.primary)
    cluster.primary.crash()
    cluster.move_to(cluster.primary.start())
    assert operation.run("lost").status == "done"
    cluster.move_to(snapshot.start())
    operation.run("lost")
    assert len(account.effects()) == 2
    assert Incident.objects.get().reason == "calls_held"


def test_a_backup_that_replays_an_archive_as_a_standby_is_no_failover(cluster):
    """Once it has tried to stream, it counts the start of its next log file as received."""
    primary = cluster.primary
    restored = cluster.backup_of(primary, primary_conninfo=f"host=127.0.0.1 port={primary.port}")
    heartbeat.beat("interactive")
    last = ask(primary, "SELECT pg_walfile_name(pg_switch_wal())")
    primary.crash()
    archive = restored.directory / "archive"
    archive.mkdir(0o755)
    for file in (primary.data / "pg_wal").glob("0*"):
        if file.name <= last:
            shutil.copyfile(file, archive / file.name)
    restored.settings["restore_command"] = f"cp {archive}/%f %p"
    (restored.data / "standby.signal").touch(0o644)
    restored.start()
    wait_for(lambda: ask(restored, "SELECT pg_last_wal_receive_lsn() >= pg_last_wal_replay_lsn()"))
    cluster.fail_over_to(restored)
    assert "not a streaming standby" in failover.why_held(recovery.hold())
