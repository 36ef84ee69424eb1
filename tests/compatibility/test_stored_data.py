"""A database that the last release wrote, upgraded. `scene` made it, and each key says what it holds."""

import json
import time
from collections import Counter
from types import SimpleNamespace

import httpx
import pytest
from django.contrib.auth.models import User
from django.core.management import call_command
from django.db import IntegrityError, connection, transaction
from django.db.migrations.executor import MigrationExecutor
from django.urls import reverse

from operations.providers import mail
from operations.refund.models import Payment
from operations.refund.stages import payments, refund
from reconcile import KeyConflict
from reconcile.core.states import Source, State
from reconcile.db import dialect
from reconcile.models import Alias, Evidence, OperationRecord, Stage
from reconcile.models.cases import Case, Incident
from reconcile.models.proposals import Proposal
from reconcile.models.statements import Statement
from reconcile.models.webhooks import WebhookEvent
from reconcile.proposals import approvals, proposing
from reconcile.search import finding, index
from reconcile.statements import service
from reconcile.worker import heartbeat
from tests.compatibility import dumps, scene, shop
from tests.compatibility.release import RECORDED
from tests.operations.conftest import connect, set_options  # noqa: F401
from tests.operations.refunds import totals

RELEASED_SCHEMA = [("auth", "0012_alter_user_first_name_max_length")]
RELEASED_SCHEMA += [("reconcile", "0001_initial"), ("operations", "0001_initial")]


@pytest.fixture(scope="module")
def upgraded(django_db_setup, django_db_blocker, tmp_path_factory):
    """What the release said of its data, and the rows before and after the migrations."""
    said = json.loads((RECORDED / f"{connection.vendor}.json").read_text())
    with django_db_blocker.unblock(), dumps.empty_database(tmp_path_factory.mktemp("released")):
        MigrationExecutor(connection).migrate(RELEASED_SCHEMA)
        dumps.load((RECORDED / f"{connection.vendor}.sql").read_text(encoding="utf-8"))
        columns = dumps.columns()
        before = {table: dumps.rows(table, names) for table, names in columns.items()}
        call_command("migrate", verbosity=0)
        after = {table: dumps.rows(table, names) for table, names in columns.items()}
        yield SimpleNamespace(**said, before=before, after=after)


@pytest.fixture
def site(upgraded, clock, new_account, connect):  # noqa: F811
    """Today's code on that data, at the moment when the release stopped, with the providers as they were."""
    clock.skipped = upgraded.time - time.time()
    accounts = {name: new_account(**how) for name, how in shop.ACCOUNTS.items()}
    accounts |= {each.name: connect(each, **shop.SHIPPED) for each in (payments, mail)}
    for name, effects in upgraded.ledgers.items():
        for effect in effects:
            if name == "cards":  # It must know the key as well as the effect.
                body, key = {"ref": effect["ref"], **scene.MONEY}, {"Idempotency-Key": effect["ref"]}
                httpx.post(f"{accounts[name].url}/messages", json=body, headers=key).raise_for_status()
            else:
                accounts[name].plant(**effect)
    declared = shop.declare(accounts)
    dialect().forget_markers()  # The last test was rolled back, which would look like another restore.
    scene.command("restore", "declare")
    scene.command("restore", "confirm", "--nothing-lost")

    def settle():
        heartbeat.beat("interactive", swept=True, alive_for=3600)
        clock.settle(within=200)

    def made():
        """How many effects each piece of work has had since the upgrade."""
        new = Counter()
        for name, account in accounts.items():
            for effect in account.effects()[len(upgraded.ledgers[name]) :]:
                new[str(Stage.objects.get(reference=effect["ref"]).operation)] += 1
        return dict(new)

    return SimpleNamespace(**vars(declared), accounts=accounts, settle=settle, made=made)


def person(name):
    return User.objects.get(username=name)


def without_new_keys(now, then):
    if isinstance(now, dict) and isinstance(then, dict):
        return {key: without_new_keys(now[key], then[key]) for key in now if key in then}
    if isinstance(now, list) and isinstance(then, list) and len(now) == len(then):
        return list(map(without_new_keys, now, then))
    return now


def states():
    return {str(record): list(record.states().values()) for record in OperationRecord.objects.all()}


def test_the_data_holds_every_kind_of_thing_that_the_release_stored(upgraded, db):
    def values(model, field):
        return set(model.objects.values_list(field, flat=True))

    assert values(Stage, "state") == set(State)
    assert values(Stage, "concern") - {""} == {
        *("unknown", "overdue", "missing", "mismatch", "exhausted", "rejected", "reversed", "duplicate"),
        *("contradiction", "account_changed", "hook_failed", "no_worker"),
    }
    assert values(Evidence, "source") == set(Source) - {Source.QUEUE}
    assert values(Proposal, "state") >= {"draft", "pending", "running", "done"}
    assert values(WebhookEvent, "status") >= {"pending", "applied", "unmatched"}
    assert values(Statement, "state") == {"preview", "applied"}
    assert {fact for stage in Stage.objects.all() for fact in stage.known} >= {"grant", "adopted", "restored"}
    assert Alias.objects.exists()


def test_migrating_keeps_every_row_as_it_was_and_history_stays_locked(upgraded, db):
    assert {table: set(rows) - set(upgraded.after[table]) for table, rows in upgraded.before.items()} == {
        table: set() for table in upgraded.before
    }
    with pytest.raises(IntegrityError, match="Evidence cannot be changed"), transaction.atomic():
        Evidence.objects.update(kind="done")


def test_show_says_what_the_release_said(upgraded, site):
    for work, then in upgraded.shown.items():
        now = json.loads(scene.command("show", *work.split(), "--json"))
        assert without_new_keys(now, then) == then


def test_the_console_opens_every_record(site, client):
    client.force_login(person("on-call"))
    lists = ("overview", "queue", "approvals", "incidents", "operations", "providers", "unmatched", "audit")
    pages = [(name, [], "") for name in (*lists, "statements", "teams")]
    pages += [("operation", [record.id], record.key) for record in OperationRecord.objects.all()]
    pages += [("case", [case.id], case.summary) for case in Case.objects.filter(operation=None)]
    for name, model in {"incident": Incident, "proposal": Proposal, "statement": Statement}.items():
        pages += [(name, [row.id], "") for row in model.objects.all()]
    for name, arguments, text in pages:
        page = client.get(reverse(f"reconcile:{name}", args=arguments))
        assert (page.status_code, text in page.text) == (200, True), (name, arguments)


def test_search_finds_what_the_release_stored_before_and_after_it_is_indexed(site):
    records = list(index.searchable().exclude(key="").order_by("id")[:5])
    stages = list(Stage.objects.filter(operation__in=index.searchable()).exclude(provider_ref="")[:5])
    asked = [(f" {record.key.swapcase()}\u200b", record.id) for record in records]
    asked += [
        (stage.provider_ref[1:].upper(), stage.operation_id)
        for stage in stages
        if len(stage.provider_ref) > 6
    ]
    assert len(asked) > 5
    for _ in range(2):
        for text, operation_id in asked:
            assert operation_id in finding.find(text, OperationRecord.objects.all(), None, 20).matches, text
        while index.catch_up():
            pass


def test_open_work_runs_to_its_end_and_nothing_is_sent_twice(site):
    before = states()
    for account in (site.accounts["mailer"], site.accounts["payments"]):
        for effect in account.effects():
            if effect["status"] == "accepted":
                account.set_status(effect["id"], "delivered")
    site.settle()
    changed = {work: now for work, now in states().items() if now != before[work]}
    # Its sender was on another host, so nothing shows that it has stopped.
    assert changed.pop("receipt marked-but-not-sent") in (["unknown"], ["missing"])
    assert changed == {
        **{f"receipt {key}": ["done"] for key in ("granted", "accepted", "webhook-unread", "sending")},
        **{work: ["done"] for work in ("payout granted", "charge sending", "credit sending")},
        "payout sending": ["unknown"],
        "order ready": ["done"] * 3,
        "refund accepted": ["done"] * 4,
    }
    assert site.made() == {"receipt granted": 1, "payout granted": 1, "order ready": 2, "refund accepted": 1}
    in_doubt = Stage.objects.filter(state__in=["unknown", "missing"])
    assert not in_doubt.exclude(
        id__in=Case.objects.open().filter(stage__isnull=False).values("stage")
    ).exists()
    assert not Proposal.objects.filter(state="running").exists()
    assert not WebhookEvent.objects.filter(status="pending").exists()
    assert {each.provider_ref: totals(each) for each in Payment.objects.all()} == {
        "done": (0, 1250),
        "accepted": (0, 1250),
        "refused": (0, 0),
        "missing": (0, 0),
    }
    assert [sentence for check in refund.checks for sentence in check()] == []


def test_what_waited_for_a_person_can_be_finished_and_is_sent_once(site):
    site.settle()
    before, operator, approver = site.made(), person("operator"), person("approver")
    draft = Proposal.objects.get(state="draft", operation=refund.get("missing", "acme"))
    proposing.submit(operator, draft, digest=proposing.digest_of(draft))
    statement = Statement.objects.get(state="preview")
    service.apply(operator, statement, statement.digest)
    for proposal in Proposal.objects.filter(state="pending"):
        approvals.approve(approver, proposal, proposal.digest)
    site.order.resume("winter")
    site.settle()
    assert site.made() == {**before, "refund missing": 2, "receipt proposed": 1, "order paused": 2}
    for work in ("refund missing", "receipt proposed", "order paused", "payout on-a-preview"):
        assert set(states()[work]) == {"done"}, work
    assert totals(Payment.objects.get(provider_ref="missing")) == (0, 1250)


def test_old_keys_are_still_refused_even_after_a_purge(site):
    count = OperationRecord.objects.count()
    for key in ("done", "erased", "purged"):
        assert site.receipt.start(key, scene.MAIL, "acme").user_status == "done"
        with pytest.raises(KeyConflict):
            site.receipt.start(key, {"to": "other@example.com"}, "acme")
    assert OperationRecord.objects.count() == count
