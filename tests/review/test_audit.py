import io
import json
import linecache
import re
import shlex
from contextlib import contextmanager, redirect_stdout

import httpx
import pytest
from django.conf import settings
from django.contrib.auth.models import Group
from django.core.exceptions import ObjectDoesNotExist
from django.core.management import CommandError, call_command
from django.db import DatabaseError, connection, transaction
from django.test.utils import CaptureQueriesContext
from django.urls import reverse

from operations.refund.models import Payment
from reconcile import Absent, Done, Operation, Provider, Unknown, at_most_once
from reconcile.access import roles
from reconcile.core import registry
from reconcile.models.access import Profile
from reconcile.review import coverage, live
from reconcile.review.coverage import Finding
from reconcile.testing import Sample, drills
from reconcile.testing.factories import CaseFactory, OperationFactory, TeamFactory, UserFactory
from tests import manual
from tests.drills import planted

MONEY = {"amount": "amount", "currency": "currency"}
MANUAL = manual.page("audit.md")


def risks(report, subject=None):
    return {each["code"]: each for each in report["risks"] if subject in (None, each["subject"])}


def line_at(place):
    file, _, line = place.rpartition(":")
    return linecache.getline(file, int(line))


@contextmanager
def read_only():
    on, off = {
        "sqlite": ("PRAGMA query_only = ON", "PRAGMA query_only = OFF"),
        "postgresql": ("SET default_transaction_read_only = on", "SET default_transaction_read_only = off"),
    }[connection.vendor]
    connection.cursor().execute(on)
    try:
        with pytest.raises(DatabaseError, match=r"read-?only"), transaction.atomic():
            Group.objects.create(name="proof that it is read-only")
        yield
    finally:
        connection.cursor().execute(off)


@pytest.fixture
def scene(clock, new_account):
    """Three risks in the code and three in the data."""
    account = new_account()
    planted.declare("fresh", account.url, send=planted.send_with_a_fresh_key, dedupes_for=86_400)
    planted.declare("blind", account.url, find=planted.find_absent_on_error)
    planted.declare("brief", account.url, dedupes_for=60, attempts=8, stage=MONEY)
    team = TeamFactory(name="post")
    case = CaseFactory(operation="blind", tenant="acme")
    type(team.on_call).objects.update(is_active=False)
    stuck = OperationFactory(operation="fresh", tenant="globex")
    Payment.objects.create(provider_ref="pi_<b>odd</b>", captured=900, held=100, currency="EUR")
    clock.sleep(3600)
    return account, case, stuck


def test_rev_1_rev_2_six_planted_risks_are_named_on_a_read_only_connection(transactional_db, scene, audit):
    account, case, stuck = scene
    with read_only():
        report = audit()
    high = {(each["code"], each["subject"]): each for each in report["risks"] if each["severity"] == "high"}
    assert set(high) == {
        ("fresh_key", "fresh.post"),
        ("absent_on_error", "blind.post"),
        ("key_window", "brief.post"),
        ("stuck", "fresh.post"),
        ("no_active_owner", "post"),
        ("ledger_break", "refund"),
    }
    evidence = {code: each["evidence"] for (code, _), each in high.items()}
    assert "uuid4" in line_at(evidence["fresh_key"][0])
    assert line_at(evidence["absent_on_error"][0]).strip() == "return Absent()"
    assert "def send(" in line_at(evidence["key_window"][0])
    assert (evidence["stuck"], evidence["no_active_owner"]) == (
        [f"operation {stuck.id}"],
        [f"case {case.id}"],
    )
    assert "pi_<b>odd</b>" in evidence["ledger_break"][0]
    assert all(each["evidence"] and each["fix"] for each in report["risks"])
    assert not report["failed"] and audit("--fail-on", "high")["failed"]
    assert account.requests() == []


def test_the_shipped_operations_have_no_high_risk_and_no_sample_is_made(db, audit):
    report = audit("--fail-on", "high")
    assert not report["failed"] and not Payment.objects.exists()
    names = [each["name"] for each in report["operations"]]
    assert names == ["campaign", "export", "refund", "shop.fulfilment", "shop.parcel"]


def test_rev_1_a_stage_is_traced_with_its_limits(audit):
    planted.declare("notice", "", dedupes_for=3600, rate="50/s", attempts=3, backoff=100, deadline=10)
    report = audit("--no-data")
    (stage,) = next(each for each in report["operations"] if each["name"] == "notice")["stages"]
    assert list(stage["trace"]) == ["record", "queue", "call", "completion"]
    assert stage["timeouts"] == {"connect": 2, "read": 5, "deadline": 10}
    assert (stage["retries"]["span"], stage["key_window"]) == (3 * 10 + 120 + 240, 3600)
    assert (stage["rate"], stage["owner"], stage["drills"]["EXT-T2"]) == ("50/1s", "post", "not_run")
    assert risks(report, "notice.post") == risks(report, "notice") == {}


@pytest.mark.parametrize(
    ("code", "options"),
    [
        ("own_retries", {"send": planted.send_with_its_own_retries}),
        ("timeout_as_failure", {"send": planted.send_and_hope}),
        ("no_timeout", {"send": planted.through_an_sdk("")}),
        ("cannot_settle", {"find": None}),
        ("no_lookup", {"find": None, "dedupes_for": 86_400}),
        ("absence_unprovable", {"lookup_lag": None}),
        ("lookup_too_late", {"retention": 2}),
        ("long_timeout", {"read_timeout": 30}),
        ("no_team", {"team": ""}),
        ("no_ledger_check", {"stage": MONEY}),
        ("not_drilled", {"samples": ()}),
    ],
)
def test_each_mistake_in_a_declaration_is_named_alone(audit, code, options):
    planted.declare("notice", "", **options)
    assert [each["code"] for each in audit("--no-data")["risks"] if "notice" in each["subject"]] == [code]


def tell_the_warehouse():
    httpx.post("http://127.0.0.1/never-called")


def test_a_call_in_a_local_stage_is_found_in_the_helper_that_makes_it(audit):
    @Operation("ship").stage
    def book(call):
        tell_the_warehouse()

    assert "httpx.post" in line_at(risks(audit("--no-data"))["call_in_transaction"]["evidence"][0])


def test_the_body_of_a_protected_function_is_read(audit):
    @at_most_once(key="order-{order_id}", provider=Provider("cards", dedupes_for=None), name="charge")
    def charge(order_id):
        httpx.post("http://127.0.0.1/never-called", timeout=None)

    assert "httpx.post" in line_at(risks(audit("--no-data"))["no_timeout"]["evidence"][0])


def test_a_lookup_that_tells_not_found_from_an_error_is_no_risk(audit):
    def find(call):
        try:
            return Done(provider_ref=call.http.get("/one").json()["id"])
        except ObjectDoesNotExist:
            return Absent()
        except httpx.HTTPStatusError as error:
            if error.response.status_code == 404:
                return Absent()
            raise

    planted.declare("notice", "", find=find)
    assert risks(audit("--no-data"), "notice.post") == {}


def test_a_check_that_writes_is_stopped_and_an_endless_one_is_cut_short(db, audit):
    notice = planted.declare("notice", "")
    notice.check(lambda: iter(lambda: "A break.", None))
    notice.check(lambda: [Group.objects.bulk_create([Group(name="written")])])
    with transaction.atomic():
        found = risks(audit(), "notice")
        transaction.set_rollback(False)
        assert not Group.objects.filter(name="written").exists()
    assert "tried to write" in found["check_failed"]["evidence"][1]
    assert "over 20" in found["ledger_break"]["summary"]


@pytest.mark.parametrize(
    ("sql", "stopped"),
    [
        ("WITH old AS (SELECT 1) DELETE FROM auth_group", True),
        ("WITH old AS (SELECT 1) UPDATE auth_group SET name = 'x' WHERE name = 'operator'", True),
        ("SELECT 1; DELETE FROM auth_group", True),
        ("/* a tag */ SELECT 'delete from; x' AS \"into\"", False),
    ],
)
def test_a_write_is_stopped_wherever_it_stands_in_the_query(db, audit, sql, stopped):
    @planted.declare("notice", "").check
    def books():
        connection.cursor().execute(sql)

    evidence = [each["evidence"][1] for each in risks(audit(), "notice").values()]
    assert evidence == ["It tried to write to the database."] * stopped


def test_a_projects_own_set_up_of_each_connection_is_no_write(db):
    sql = {"sqlite": "PRAGMA cache_size = -2000", "postgresql": "SET LOCAL lock_timeout = 5000"}
    with live.only_reading(), CaptureQueriesContext(connection) as made:
        connection.cursor().execute(sql[connection.vendor])
    assert len(made) == 1


def test_a_check_that_returns_false_is_no_clean_bill(db, audit):
    planted.declare("notice", "").check(lambda: False)
    assert "True or False" in risks(audit(), "notice")["check_failed"]["evidence"][1]


def test_a_project_with_no_operation_is_told_so(audit, monkeypatch):
    monkeypatch.setattr(registry, "operations", {})
    assert "No operation is declared" in audit("--no-data")["left_out"][0]


def test_cap_1_more_stuck_work_takes_no_more_queries_and_is_counted_as_at_least(clock, audit, monkeypatch):
    monkeypatch.setattr(live, "SCAN", 20)
    notice, queries = planted.declare("notice", ""), []
    for count in (2, 50):
        notice.start_many({"key": number} for number in range(count))
        clock.sleep(3600)
        with CaptureQueriesContext(connection) as made:
            stuck = risks(audit())["stuck"]
        queries.append(len(made))
    assert queries[0] == queries[1] and "at least 20" in stuck["summary"] and len(stuck["evidence"]) == 10


def test_an_unreadable_database_is_a_failure_and_not_a_clean_report(db, audit):
    connection.cursor().execute("ALTER TABLE reconcile_worker RENAME TO reconcile_gone")
    with transaction.atomic():
        report = audit()
        transaction.set_rollback(True)
    assert report["failed"] and "data_unread" in risks(report)


def release(
    audit, *arguments, name="notice", stages=("post",), provider="post", samples=({"to": ""},), **options
):
    with registry.scratch():
        operation, post = Operation(name, samples=samples, **options), Provider(provider, dedupes_for=None)
        for each in stages:
            operation.stage(planted.send, name=each, provider=post)
        return audit(*arguments)


OLD, NEW = "old_workers_cannot_read", "new_workers_cannot_read"


@pytest.mark.parametrize(
    ("before", "after", "flagged"),
    [
        ({}, {}, set()),
        ({}, {"reads": [2]}, set()),
        ({"reads": [2]}, {"version": 2, "reads": [1]}, set()),
        ({"version": 2, "reads": [1]}, {"version": 2}, set()),
        ({}, {"version": 2, "reads": [1]}, {OLD}),
        ({}, {"version": 2}, {OLD, NEW}),
        ({}, {"stages": ("post", "file")}, {OLD}),
        ({"stages": ("post", "file")}, {}, {NEW}),
        ({}, {"provider": "courier"}, {OLD, NEW}),
        ({}, {"name": "letter"}, {OLD, NEW}),
        ({}, {"samples": [{"address": ""}]}, {"input_changed"}),
        ({}, {"samples": [Sample({"to": ""}, tenant="acme")]}, set()),
        ({}, {"samples": [Sample({"address": ""}, tenant="acme")]}, {"input_changed"}),
        ({}, {"samples": [{"to": {"email": ""}}]}, {"input_changed"}),
    ],
)
def test_job_3_a_baseline_flags_what_either_release_cannot_read(audit, tmp_path, before, after, flagged):
    (path := tmp_path / "release.json").write_text(
        json.dumps(release(audit, "--no-data", **before)), "utf-16"
    )
    report = release(audit, "--no-data", "--baseline", path, **after)
    assert {code for code, each in risks(report).items() if each["severity"] == "high"} == flagged
    assert report["failed"] == bool(flagged)


def test_job_3_an_old_version_may_not_go_while_it_has_work(db, audit, tmp_path):
    with registry.scratch():
        record = OperationFactory(operation=planted.declare("notice", ""), replies={"post": Unknown()})
    baseline = release(audit, provider="notice", version=2, reads=[1])
    (path := tmp_path / "release.json").write_text(json.dumps(baseline))
    report = release(audit, "--baseline", path, provider="notice", version=2)
    assert report["failed"] and f"operation {record.id}" in risks(report)[NEW]["evidence"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "cannot be read"),
        ("", "not JSON"),
        ("[]", "not the output"),
        ('{"report": "drill", "format": 1}', "not the output"),
        ('{"report": "audit", "format": 2}', "format 2"),
        ('{"report": "audit", "format": 1, "operations": [{}]}', "operations.0.name"),
    ],
)
def test_a_bad_baseline_is_refused_by_name(tmp_path, content, message):
    if content is not None:
        (tmp_path / "release.json").write_text(content)
    with pytest.raises(CommandError, match=f"release.json.*{message}"):
        call_command("reconcile", "audit", "--no-data", "--baseline", str(tmp_path / "release.json"))


def test_a_saved_drill_counts_only_while_the_stages_are_as_they_were(audit, tmp_path):
    notice, path = planted.declare("notice", ""), tmp_path / "drill.json"
    said = {"JOB-T2": "passed", "EXT-T1": "failed"}
    results = [
        drills.Result(
            "notice", 1, coverage.fingerprint(notice), test, [Finding("post", status, "Sent twice.")]
        )
        for test, status in said.items()
    ]
    path.write_text(json.dumps(drills.Report("SQLite", results).as_json()))

    def review():
        report = audit("--no-data", "--drill", path)
        (stage,) = next(each for each in report["operations"] if each["name"] == "notice")["stages"]
        return {test: stage["drills"][test] for test in said}, list(risks(report, "notice"))

    assert review() == (said, ["drill_failed", "not_drilled"])
    text = io.StringIO()
    call_command("reconcile", "audit", "--no-data", "--drill", str(path), stdout=text)
    assert "failed: slow-provider; passed: crash; not run: duplicate-start, out-of-retries" in text.getvalue()
    assert "did not run duplicate-start, out-of-retries." in text.getvalue()
    assert "It failed slow-provider. Sent twice." in text.getvalue()
    assert not re.search("JOB-T|EXT-T", text.getvalue())
    notice.stages["post"].send = planted.send_and_hope
    assert review() == (dict.fromkeys(said, "not_run"), ["not_drilled"])


def test_the_manuals_commands_run_and_it_names_every_risk(db, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for command, file in re.findall(r"^\$ python manage.py (.*?)(?: > (\S+))?$", MANUAL, re.M):
        with redirect_stdout(io.StringIO()) as out:
            call_command(*shlex.split(command))
        (tmp_path / (file or "printed")).write_text(out.getvalue())
    assert "Risks: 0 high" in (tmp_path / "printed").read_text()
    text = "".join(each.read_text() for each in (settings.ROOT / "reconcile/review").glob("*.py"))
    codes = set(re.findall(r'[rR]isk\(\s*(?:stage,\s*)?"(\w+)"', text))
    assert codes == set(re.findall(r"^\| `([a-z_]+)` \|", MANUAL, re.M))


def test_the_page_shows_the_commands_report_within_the_viewers_tenants(scene, client, audit):
    _, case, stuck = scene
    url, user = reverse("reconcile:review"), UserFactory(roles=["read-only"])
    client.force_login(user)
    assert client.get(url, {"format": "json"}).json()["risks"] == audit()["risks"]
    page = client.get(url).text
    assert reverse("reconcile:operation", args=[stuck.id]) in page and "pi_&lt;b&gt;odd" in page
    Profile.objects.update_or_create(user=user, defaults={"tenants": ["acme"]})
    page = client.get(url).text
    assert reverse("reconcile:case", args=[case.id]) in page and "were not run for you" in page
    assert f"operation {stuck.id}" not in page and "pi_" not in page


def test_cap_4_the_page_is_rate_limited(db, client, configure):
    configure(CONSOLE={"EXPORT_RATE": "1/m"})
    client.force_login(UserFactory())
    assert [client.get(reverse("reconcile:review")).status_code for _ in range(2)] == [200, 429]


@pytest.mark.long
def test_the_page_is_accessible_wide_and_on_a_phone(browser, scene):
    user = UserFactory()
    for phone in (False, True):
        page = browser.open(user, phone=phone)
        page.goto(reverse("reconcile:review"))
        assert page.get_by_text("Use call.reference.").is_visible()
        browser.check(page)


def test_someone_who_can_only_read_is_neither_an_owner_nor_on_call(clock, audit):
    planted.declare("notice", "")
    team = TeamFactory(name="post")
    CaseFactory(operation="notice")

    def found():
        return {each["code"] for each in audit()["risks"] if each["subject"] == "post"}

    assert found() == set()
    team.on_call.groups.clear()
    roles.give(team.on_call, "read-only")
    assert found() == {"no_active_owner", "nobody_on_call"}
