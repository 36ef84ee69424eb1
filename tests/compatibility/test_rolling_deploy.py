"""Real workers of the last release and of today's code on one database, judged on the providers' ledgers."""

import json
import signal
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import psutil
import pytest
from django.db import connection
from django.utils import timezone

from reconcile.models import Attempt, Evidence, OperationRecord, Stage, Worker
from reconcile.models.cases import Incident
from reconcile.proposals import approvals, proposing
from reconcile.testing.factories import UserFactory
from tests import support
from tests.accounts import shop
from tests.accounts.bank import Bank
from tests.compatibility import dumps, release, staff
from tests.support import KINDS, wait_for

STAGES = ("first", "second")
FAULTS = {"drop_reply": 0.15, "drop_request": 0.2, "fail_after_commit": 0.1, "reject": 0.1}
EACH_STEP = 6  # Operations for each kind of provider.


class Release(support.Workers):
    """One version of the code, with at most one worker at a time."""

    worker = None

    def __init__(self, declared, folder, root):
        folder.mkdir()
        super().__init__(declared, folder, root)
        self.pids = set()

    def python(self, *arguments):
        command = [sys.executable, *arguments]
        done = subprocess.run(command, cwd=self.root, env=self.environment(), capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def do(self, *tasks):
        return self.python(staff.__file__, *tasks)

    def up(self):
        self.worker = self.start("--lane", "interactive")

    def down(self, *, killed=False):
        assert self.worker.poll() is None, "The worker ended unasked."
        self.pids |= {child.pid for child in psutil.Process(self.worker.pid).children(recursive=True)}
        if killed:
            self.kill(self.worker)
        else:
            self.worker.send_signal(signal.SIGTERM)
            assert self.worker.wait(60) == 0

    def attempts(self):
        return [each for each in Attempt.objects.all() if int(each.worker.rpartition(":")[2]) in self.pids]

    def errors(self):
        lines = self.logs().splitlines()
        found = [
            json.loads(line) for line in lines if line.startswith('{"at"') and '"level": "error"' in line
        ]
        return found + [line for line in lines if line.startswith("Traceback")]


@pytest.fixture
def database(django_db_setup, django_db_blocker, tmp_path):
    with django_db_blocker.unblock(), dumps.empty_database(tmp_path):
        yield


@pytest.fixture
def releases(database, declare, tmp_path, settings):
    # The release refuses a setting that it does not know.
    settings.RECONCILE = {name: value for name, value in settings.RECONCILE.items() if name != "STATEMENTS"}
    (tmp_path / "released").mkdir()
    old = Release(declare.made, tmp_path / "old", release.unpack(tmp_path / "released"))
    new = Release(declare.made, tmp_path / "new", release.ROOT)
    yield old, new
    for each in (old, new):
        each.stop_all()
        print(each.root, each.errors())


@pytest.fixture
def accounts(notice):
    made = {}
    for kind in KINDS:
        _, made[kind] = notice(kind, name=kind, stages=STAGES, trip_after=None, attempts=2, deadline=4)
    return made


def misbehave(account, seed, hold=""):
    account.clear_script()
    if hold:
        account.script("hang", match=hold)
    for number, (fault, rate) in enumerate(FAULTS.items()):
        account.script(fault, rate=rate, seed=seed * len(FAULTS) + number)


def count(sql):
    """In plain SQL, because today's models do not fit the schema until it is migrated."""
    with connection.cursor() as cursor:
        cursor.execute(f"SELECT count(*) FROM {sql}")
        return cursor.fetchone()[0]


def wait_for_rest():
    moving = "reconcile_stage WHERE concern = '' AND state NOT IN ('done', 'waiting') OR step = 'send'"
    wait_for(lambda: not count(moving), "all work to be done or with a person", 120)


@pytest.mark.timeout(900)
def test_a_rolling_deploy_and_a_rollback_repeat_nothing_and_lose_nothing(releases, accounts):
    old, new = releases
    kinds, steps = " ".join(KINDS), []

    def begin(step, web):
        """Proposals that the last step left waiting are approved now, often by the other release."""
        steps.append(step)
        web.do("read", "approve", f"start {step} {EACH_STEP} {kinds}")

    def kill_in_mid_send(victim, web):
        for account in accounts.values():
            misbehave(account, len(steps), hold=f"{steps[-1]}-held")
        with ThreadPoolExecutor() as background:  # The sends may time out before that process has ended.
            starting = background.submit(web.do, f"start {steps[-1]}-held 1 {kinds}")
            wait_for(lambda: all(each.counts()["held"] for each in accounts.values()), "a send to each")
            victim.down(killed=True)
        starting.result()
        for account in accounts.values():
            account.release()
        victim.up()

    def end(web):
        wait_for_rest()
        web.do("propose", "approve")
        wait_for_rest()
        web.do("propose", "read")

    for account in accounts.values():
        misbehave(account, 0)
    old.python("-m", "django", "migrate")
    assert old.do("where").startswith(str(old.root))
    old.up()
    begin("old-alone", old)
    kill_in_mid_send(old, old)
    end(old)

    begin("migrating", old)
    new.python("-m", "django", "migrate")
    begin("migrated", old)
    end(old)

    new.up()
    begin("both", new)
    kill_in_mid_send(old, old)
    end(old)

    begin("old-leaving", new)
    old.down()
    begin("new-alone", new)
    kill_in_mid_send(new, new)
    end(new)

    old.up()
    begin("both-again", old)
    kill_in_mid_send(new, new)
    end(new)

    begin("new-leaving", new)
    new.down()
    left = {stage.id: stage for stage in Stage.objects.exclude(known_extra={})}
    begin("rolled-back", old)
    kill_in_mid_send(old, old)
    end(old)
    kept = Stage.objects.in_bulk(left)
    assert {each.id: each.known_extra for each in kept.values()} == {
        each.id: each.known_extra for each in left.values()
    }
    rewritten = [each for each in kept.values() if each.known != left[each.id].known]

    begin("forward-again", old)
    old.down(killed=True)
    new.up()
    for _ in range(25):
        wait_for_rest()
        if not OperationRecord.objects.exclude(status="done").exists():
            break
        new.do("propose", "approve")
    new.down()

    started = len(steps) * EACH_STEP + 5
    assert Counter(OperationRecord.objects.values_list("name", "status")) == {
        (kind, "done"): started for kind in KINDS
    }
    for kind, account in accounts.items():
        effects = account.effects()
        assert set(Counter(effect["body"]["work"] for effect in effects).values()) == {len(STAGES)}
        references = Stage.objects.filter(provider=kind).values_list("reference", flat=True)
        assert sorted(effect["ref"] for effect in effects) == sorted(references)
    lapsed = set(Evidence.objects.filter(kind="lapsed").values_list("stage_id", "attempt"))
    for each in (old, new):
        redone = Counter(attempt.stage.provider for attempt in each.attempts() if attempt.grant)
        print(f"{each.folder.name}: {len(each.attempts())} sends, and approved redos {dict(redone)}")
        assert redone.keys() == KINDS.keys()
        assert lapsed & {(attempt.stage_id, attempt.number) for attempt in each.attempts()}
        assert each.errors() == []
    print(len(left), len(rewritten))


def test_the_last_release_leaves_amended_work_to_todays(releases, notice):
    old, new = releases
    operation, account = notice(operation={"amendable": ["to"]})
    old.declared = [(function, {**arguments, "operation": {}}) for function, arguments in new.declared]
    new.python("-m", "django", "migrate")
    amended = operation.start("amended", {"to": "wrong"})
    proposal = proposing.propose_amendment(
        UserFactory(roles=["operator"]), amended, {"to": "right"}, "A typo."
    )
    approvals.approve(UserFactory(roles=["approver"]), proposal)
    operation.start("plain", {"to": "plain"})

    def sent():
        return [effect["body"]["to"] for effect in account.effects()]

    old.up()
    wait_for(lambda: operation.get("plain").status == "done", "the later work to be done")
    old.down()
    assert (sent(), old.errors()) == (["plain"], [])
    new.up()
    wait_for(lambda: operation.get("amended").status == "done", "the amended work to be done")
    assert sent() == ["plain", "right"]


def test_the_last_release_leaves_tenants_accounts_and_their_incidents_alone(releases, declare, notice):
    old, new = releases
    plain, _ = notice()
    with closing(Bank()) as bank:
        payment = declare(shop.declare, url=bank.url, name="bank", trip_after=2, cooldown=0.2)
        # Its code has the same operation, with one key for all tenants.
        before = {
            "url": bank.url,
            "name": "bank",
            "stages": ["pay"],
            "headers": {"Authorization": "key-of-all"},
        }
        old.declared = [new.declared[0], ("tests.support.declare_notice", before)]
        new.python("-m", "django", "migrate")
        bank.expired.add("key-of-lapsed")
        for tenant in ("lapsed", "well"):
            shop.start(payment, tenant, 5)

        def old_takes_its_turn(key):
            swept = Worker.objects.last_sweep(timezone.now()) or timezone.now()
            plain.start(key)
            wait_for(lambda: plain.get(key).status == "done", "the old worker's own work")
            wait_for(lambda: (Worker.objects.last_sweep(timezone.now()) or swept) > swept, "its sweep")

        old.up()
        old_takes_its_turn("first")
        assert bank.requests == []
        new.up()
        wait_for(lambda: len(bank.paid("well")) == 5 and Incident.objects.exists(), "the key's incident")
        new.down()
        old_takes_its_turn("second")
        old_takes_its_turn("third")
        assert list(Incident.objects.values_list("account", "resolved_at")) == [("lapsed", None)]
        bank.expired.clear()
        new.up()
        wait_for(lambda: not payment.records().exclude(status="done").exists(), "the held work")
        assert (len(bank.ledger), bank.twice(), old.errors(), new.errors()) == (10, [], [], [])
