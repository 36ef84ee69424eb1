import json
import os
import re
import subprocess
import sys

import pytest
from django.core.files.base import ContentFile
from django.core.files.storage import FileSystemStorage
from django.core.management import CommandError, call_command
from django.db import connection
from django.db.models import FileField
from django.test import override_settings

from operations.merchants import Merchant
from reconcile import Done, Operation, Provider
from reconcile.core import registry
from reconcile.errors import Refused
from reconcile.models import OperationRecord
from reconcile.testing import drills
from reconcile.testing.drills import throwaway
from tests.drills import planted

pytestmark = pytest.mark.timeout(900)
TESTING = {"ENVIRONMENT": "test"}
# Each planted operation takes seconds to drill. These are drilled in every run, and the rest in a long one.
QUICK = {"own_retries", "wrong_lookup", "unreachable", "unseen", "no_samples", "polled"}
QUICK |= {"scan", "hooked", "capped", "refused", "atomic_httpx", "half_seen"}
WITH_ACCOUNTS = ["duplicate-start", "crash", "late-webhook", "out-of-retries", "slow-provider", "bulk-load"]


def long_unless_quick(*rows):
    return [pytest.param(*row, marks=() if row[0] in QUICK else pytest.mark.long) for row in rows]


@pytest.mark.long
def test_rev_1_the_shipped_operations_pass_and_nothing_configured_is_touched(
    workers, new_account, settings, tmp_path
):
    mail, payments = new_account(), new_account(dedupes_for=86_400)
    promises = {"lookup_lag": 0, "attempts": 2, "lookup_after": [5]}
    options = {
        "MAIL": {"base_url": mail.url, **promises},
        "PAYMENTS": {"base_url": payments.url, "dedupes_for": 86_400, "rate": "100/s", **promises},
        "STORAGE": {"attempts": 2},
    }
    (scratch := tmp_path / "scratch").mkdir()
    environment = workers.environment(OPERATIONS=options, RECONCILE=TESTING)
    if connection.vendor == "sqlite":  # A PostgreSQL server that root starts could not enter it.
        environment["TMPDIR"] = str(scratch)
    command = [sys.executable, "-m", "django", "reconcile", "drill", "--json"]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    report = json.loads(done.stdout)
    passed = {name: [] for name in ("campaign", "export", "refund", "shop.fulfilment", "shop.parcel")}
    for result in report["results"]:
        assert result["findings"]
        passed[result["operation"]] += [result["test"]] * (result["status"] == "passed")
    assert passed == {
        "campaign": ["JOB-T1", "JOB-T2", "JOB-T4", "EXT-T1"],
        "export": [],
        "shop.fulfilment": [],  # Its providers have no address here.
        "shop.parcel": [],
        "refund": ["JOB-T1", "JOB-T2", "JOB-T4", "EXT-T1", "EXT-T2"],
    }
    unverified = [
        (each["operation"], each["test"]) for each in report["results"] if each["status"] == "unverified"
    ]
    assert unverified == [("export", test) for test in ("JOB-T1", "JOB-T2", "JOB-T4", "JOB-T5", "EXT-T1")]
    assert (len(report["results"]), report["database"]) == (35, connection.display_name)
    for account in (mail, payments):  # The provider's own ledger agrees with the count at the proxy.
        assert account.counts()["effects"] > 10 and account.counts()["duplicates"] == 0
    assert not OperationRecord.objects.exists() and not Merchant.objects.exists()
    assert not os.path.exists(settings.MEDIA_ROOT) and not list(scratch.iterdir())


@pytest.fixture(scope="module")
def held_folder(tmp_path_factory):
    return tmp_path_factory.mktemp("held")


@pytest.fixture(scope="module")
def drilled(request, sandbox, held_folder, django_db_blocker):
    """One drill of the planted operations that this run's tests ask about, each with its own tests."""
    calls = [item.callspec for item in request.session.items if hasattr(item, "callspec")]
    wanted = QUICK | {str(call.params.get("operation")) for call in calls}
    accounts = {}

    def url(name, **behaviour):
        accounts[name] = sandbox.account(f"planted-{name}", **behaviour)
        return accounts[name].url

    def plant(name, account=None, **options):
        return planted.declare(name, url(name, **(account or {})), **options)

    with (
        registry.scratch(),
        override_settings(RECONCILE=TESTING),
        django_db_blocker.unblock(),
        pytest.MonkeyPatch.context() as patch,
    ):
        field = FileField(storage=lambda: FileSystemStorage(held_folder))
        patch.setattr(Merchant._meta, "fields", (*Merchant._meta.fields, field))
        scan = Operation("scan", samples=[{}])
        scan.stage(
            lambda call: Done(details={"name": field.storage.save("a", ContentFile("a"))}), name="keep"
        )
        keyed, sdk = {"dedupes_for": 3600}, url("sdk")
        unseen = url("unseen")

        def sending(name, make):
            address = url(name)
            return planted.declare(name, address, send=make(address))

        polled = Operation("polled", samples=[{}])
        polled.stage(planted.send, provider=Provider("polled", dedupes_for=None), remote=["send"])
        plan = {
            "job-t1": [
                scan,
                sending("atomic_httpx", lambda at: planted.in_atomic(planted.through_httpx(at))),
                sending("atomic_urllib", lambda at: planted.in_atomic(planted.out_of_sight(at))),
                plant("atomic_ours", send=planted.in_atomic(planted.send)),
                plant("atomic_thread", send=planted.in_atomic(planted.send_from_a_thread)),
                plant("atomic_mail", send=planted.in_atomic(planted.mail)),
                sending("after_atomic", planted.after_atomic),
                plant("half_seen", send=planted.partly_out_of_sight(unseen)),
                plant("half_threaded", send=planted.partly_out_of_sight(unseen, in_a_thread=True)),
                plant("mails", send=planted.send_and_mail),
                plant("no_traffic", send=lambda call: Done()),
            ],
            "slow-provider": [
                plant("fresh_key", keyed, send=planted.send_with_a_fresh_key, **keyed),
                plant("absent_on_error", find=planted.find_absent_on_error),
                plant("own_retries", send=planted.send_with_its_own_retries, find=None),
                plant("async_retries", send=planted.send_async_with_its_own_retries, find=None),
                plant("async_sound", send=planted.send_async, find=planted.find_async),
                plant("threaded", send=planted.send_from_a_thread, find=None),
                plant("one_key", keyed, send=planted.send_with_one_key, find=None, **keyed),
                plant("hopes", send=planted.send_and_hope, find=None),
                plant("hopeful_lookup", find=planted.find_and_hope),
                plant("two_effects", send=planted.send_two_things),
                plant("false_promise", find=None, **keyed),
                planted.declare("sdk", sdk, send=planted.through_an_sdk(sdk), find=None, rate="2/s"),
                plant("no_samples", samples=()),
                planted.declare("unreachable", ""),
                polled,
            ],
            "crash": [
                plant("wrong_lookup", find=planted.find_under_the_wrong_name),
                plant("keyed_wrong_lookup", keyed, find=planted.find_under_the_wrong_name, **keyed),
                plant("broken_lookup", find=planted.find_with_a_typo),
                plant("lookup_sends", find=planted.send),
                planted.calling_out_in_transactions("calls_out", url("calls_out")),
                planted.declare("unseen", unseen, send=planted.out_of_sight(unseen)),
                plant("lagging", {"lookup_lag": 1}, lookup_lag=1),
                plant("keyed_lagging", {"lookup_lag": 1, **keyed}, lookup_lag=1, **keyed),
                planted.with_books_that_count_each_change("books", url("books")),
            ],
            "late-webhook": [planted.with_webhooks("hooked", url("hooked"))],
            "out-of-retries": [plant("refused")],
            "size-limit": [
                planted.with_a_limit("capped", refuses=True, megabytes=1),
                planted.with_a_limit("greedy", refuses=False, megabytes=400),
            ],
        }
        tests = {each: [test] for test, operations in plan.items() for each in operations}
        tests[registry.latest("sdk")].append("bulk-load")
        tests[registry.latest("unseen")].append("slow-provider")
        tests[planted.with_accounts("tenanted", url("tenanted"))] = WITH_ACCOUNTS
        report = drills.run({operation: tests[operation] for operation in tests if operation.name in wanted})
    return {(each.operation, each.test_name): each for each in report.results}, accounts, report


@pytest.mark.parametrize(
    ("operation", "test", "evidence", "duplicates"),
    long_unless_quick(
        ("fresh_key", "slow-provider", "fresh key for each attempt", False),  # The engine stops its repeat.
        ("absent_on_error", "slow-provider", "reported absent after a request that was answered 500", False),
        ("absent_on_error", "slow-provider", "reported absent after a request that got no answer", False),
        ("own_retries", "slow-provider", "It had 2 effects", True),
        ("own_retries", "slow-provider", "told to wait 7 s", True),
        ("async_retries", "slow-provider", "It had 2 effects", True),
        ("threaded", "slow-provider", "It had 2 effects", True),
        ("one_key", "slow-provider", "Other work had the same key (k)", False),
        ("hopes", "slow-provider", "reported done, though the provider never got", False),
        ("false_promise", "slow-provider", "It had 2 effects", True),
        ("sdk", "slow-provider", "has no read timeout", False),
        ("sdk", "bulk-load", "call.permit()", False),
        ("wrong_lookup", "crash", "recorded as missing, though it had its effect", False),
        ("keyed_wrong_lookup", "crash", "lookup reported absent, though it had its effect", False),
        ("broken_lookup", "crash", "lookup gave no outcome, though the provider answered: KeyError", False),
        ("lookup_sends", "crash", "lookup made the stage's own write again", True),
        ("hopeful_lookup", "slow-provider", "recorded as done, though the provider never got", False),
        ("two_effects", "slow-provider", "Give each effect a stage of its own", False),
        ("calls_out", "crash", "It calls out inside a transaction (POST /", True),
        ("calls_out", "crash", "on_change function calls out inside a transaction (an email)", True),
        ("atomic_httpx", "duplicate-start", "It calls out inside a transaction (POST /", False),
        ("atomic_urllib", "duplicate-start", "inside a transaction (a connection to 127.0.0.1:", False),
        ("atomic_ours", "duplicate-start", "cannot run inside a database transaction", False),
        ("atomic_thread", "duplicate-start", "Leave the atomic block first", False),
        ("atomic_mail", "duplicate-start", "inside a transaction (an email)", False),
        ("books", "crash", "was booked twice", False),
        ("greedy", "size-limit", "of 60 allowed", None),
        ("greedy", "size-limit", "was not refused", None),
        ("unreachable", "slow-provider", "With no fault at all, post of sample 1 ended failed", None),
    ),
)
def test_rev_1_a_planted_mistake_fails_with_evidence(drilled, operation, test, evidence, duplicates):
    results, accounts, report = drilled
    result = results[operation, test]
    assert result.status == "failed" and evidence in " ".join(result.said("failed")), result
    assert evidence in report.as_text()
    if duplicates is not None:
        assert (accounts[operation].counts()["duplicates"] > 0) == duplicates


@pytest.mark.parametrize(
    ("operation", "test"),
    long_unless_quick(
        ("hooked", "late-webhook"),
        *(("tenanted", test) for test in WITH_ACCOUNTS),
        ("async_sound", "slow-provider"),
        ("refused", "out-of-retries"),
        ("capped", "size-limit"),
        ("after_atomic", "duplicate-start"),
        ("lagging", "crash"),
        ("keyed_lagging", "crash"),
    ),
)
def test_a_sound_operation_passes(drilled, operation, test):
    assert drilled[0][operation, test].status == "passed", drilled[0][operation, test]


def test_a_drill_may_be_asked_for_by_its_id_and_the_json_gives_the_id_and_the_name(drilled):
    (saved,) = [result for result in drilled[2].as_json()["results"] if result["operation"] == "scan"]
    assert (saved["test"], saved["test_name"]) == ("JOB-T1", "duplicate-start")


@pytest.mark.parametrize(
    ("operation", "test", "why"),
    long_unless_quick(
        ("unseen", "crash", "The proxy did not carry a connection to 127.0.0.1:"),
        ("unseen", "slow-provider", "The proxy did not carry a connection"),
        ("half_seen", "duplicate-start", "The proxy did not carry a connection"),
        ("half_threaded", "duplicate-start", "The proxy did not carry a connection"),
        ("mails", "duplicate-start", "The proxy did not carry an email"),
        ("no_traffic", "duplicate-start", "No write of it passed the proxy"),
    ),
)
def test_traffic_that_was_not_seen_is_unverified_and_never_passed(drilled, operation, test, why):
    report = drills.Report("SQLite", [result := drilled[0][operation, test]])
    assert {finding.status for finding in result.findings} == {"unverified"} and not report.passed
    assert re.search(f"{test} +unverified .*\n +post: {why}", report.as_text())
    assert "0 passed, 0 failed, 0 not applicable, 1 unverified" in report.as_text()


def test_an_unverified_drill_fails_the_command_only_when_strict(drilled, monkeypatch):
    monkeypatch.setattr(drills, "run", lambda *_: drills.Report("SQLite", [drilled[0]["unseen", "crash"]]))
    call_command("reconcile", "drill")
    with pytest.raises(CommandError, match="Unverified: unseen crash"):
        call_command("reconcile", "drill", "--strict")


@pytest.mark.parametrize(
    ("operation", "reason"), [("no_samples", "no samples"), ("polled", "Another service")]
)
def test_what_cannot_be_drilled_says_why_and_is_no_pass(drilled, operation, reason):
    result = drilled[0][operation, "slow-provider"]
    assert result.status == "not_applicable" and reason in result.said("not_applicable")[0]


@pytest.mark.parametrize(
    ("statuses", "message"),
    [({"passed", "failed"}, "Failed: .*own_retries slow-provider"), ({"not_applicable"}, "No test applied")],
)
def test_the_command_fails_on_a_failure_and_when_nothing_applied(drilled, monkeypatch, statuses, message):
    report = drills.Report("SQLite", [each for each in drilled[2].results if each.status in statuses])
    monkeypatch.setattr(drills, "run", lambda *_: report)
    with pytest.raises(CommandError, match=message):
        call_command("reconcile", "drill")


@pytest.mark.parametrize("options", [{}, {"ENVIRONMENT": " Prod"}])
def test_rev_1_production_is_refused(settings, new_account, options):
    settings.RECONCILE, account = options, new_account()
    planted.declare("notice", account.url)
    with pytest.raises(CommandError, match="never runs in production"):
        call_command("reconcile", "drill", "notice")
    assert account.requests() == []


def test_ext_7_a_live_key_is_refused(settings, new_account):
    settings.RECONCILE, account = TESTING, new_account()
    notice = planted.declare("notice", account.url, headers={"Authorization": "Bearer sk_live_dummy"})
    with pytest.raises(Refused, match="'notice' has a live key"):
        drills.run([notice])
    assert account.requests() == []


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["refnud"], "no operation 'refnud'.*refund"),
        (["reconcile.statement"], "no operation"),
        (["--test", "T9"], "no test 'T9'"),
    ],
)
def test_a_wrong_name_is_refused_with_the_right_ones(settings, arguments, message):
    settings.RECONCILE = TESTING
    with pytest.raises(CommandError, match=message):
        call_command("reconcile", "drill", *arguments)


def test_a_storage_that_a_model_field_already_holds_is_not_written_to(drilled, held_folder):
    assert drilled[0]["scan", "duplicate-start"].status == "passed"
    assert list(held_folder.iterdir()) == []


@pytest.mark.postgres
def test_without_initdb_a_database_is_made_beside_the_configured_one_and_dropped(db, monkeypatch, tmp_path):
    def exists(name):
        with connection.cursor() as cursor:
            cursor.execute("SELECT 1 FROM pg_database WHERE datname = %s", [name])
            return bool(cursor.fetchone())

    monkeypatch.setattr(throwaway, "find_binaries", lambda: None)
    with throwaway.databases(tmp_path) as made:
        name = made["default"]["NAME"]
        assert name != connection.settings_dict["NAME"] and exists(name)
    assert not exists(name)
