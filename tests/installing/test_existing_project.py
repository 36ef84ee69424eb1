"""A host with ways of its own: UUID users, a URL prefix, ATOMIC_REQUESTS and a running django-q2 cluster.

In the PostgreSQL run, all of it goes through PgBouncer in transaction mode.
"""

import re
import shutil
from collections import Counter

import httpx
import psycopg
import pytest

from reconcile.testing.postgres import free_port
from tests.installing.projects import APPS, Project, wait_for_port
from tests.support import wait_for

PREFIX = "/staff/tools/reconcile"
PASSWORD = "only-for-tests"
SETTINGS = """
import os
SECRET_KEY = os.environ["SECRET_KEY"]
INSTALLED_APPS += ["django_q", "django_tables2", "reconcile", "people", "shop"]
INSTALLED_APPS.remove("django.contrib.admin")
AUTH_USER_MODEL = "people.Person"
PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]
ROOT_URLCONF = "shop.urls"
TIME_ZONE = "Asia/Tokyo"
DATABASES["default"]["ATOMIC_REQUESTS"] = True
Q_CLUSTER = {"name": "the-hosts", "orm": "default", "workers": 1, "timeout": 30, "retry": 60}
RECONCILE = {"POLL_INTERVAL": 0.3, "SWEEP_INTERVAL": 1, "API": {"OPERATIONS": BASE_DIR / "operations.toml"}}
"""
REMOTE = """
[providers.bank]
dedupes_for = false
[operations.payout.stages.transfer]
provider = "bank"
lookup = false
"""
PEOPLE = f"""
from people.models import Person
from reconcile.access import roles
from reconcile.api import tokens
from reconcile.cases import teams
people = {{}}
for role in ("on-call", "operator", "approver"):
    people[role] = person = Person(login=role + "@example.com")
    person.set_password({PASSWORD!r})
    person.save()
    roles.give(person, role)
teams.set_up("shop", on_call=people["on-call"], members=list(people.values()))
scopes = ["read", "start", "work", "cases"]
print(tokens.create("t", scopes=scopes, operations=None, owner=people["on-call"])[1])
"""


class Host(Project):
    def serve(self):
        self.start("site", "python", "manage.py", "runserver", "--noreload", f"127.0.0.1:{self.port}")
        wait_for_port(self.port)

    def work(self):
        if "worker" not in self.running:
            self.start("worker", "python", "manage.py", "reconcile", "worker", "--lane", "interactive")

    def client(self, path="", **options):
        url = f"http://127.0.0.1:{self.port}{path}"
        limits = httpx.Limits(max_keepalive_connections=0)
        return self.enter_context(
            httpx.Client(base_url=url, trust_env=False, timeout=60, limits=limits, **options)
        )

    def wait_for_status(self, key, status):
        wait_for(lambda: self.site.get(f"/status/{key}").text == status, f"{key} to be {status}")

    def mails(self, key):
        return sum(each["body"]["to"] == key for each in self.mailer.effects())

    def sign_in(self, role):
        browser = self.client(follow_redirects=True)
        form = browser.get(f"{PREFIX}/")
        fields = {"username": f"{role}@example.com", "password": PASSWORD}
        page = browser.post(form.url, data={**fields, "csrfmiddlewaretoken": browser.cookies["csrftoken"]})
        assert page.url.path == f"{PREFIX}/" and page.status_code == 200
        return browser


@pytest.fixture(scope="module")
def running_host(tmp_path_factory, sandbox):
    with Host(tmp_path_factory.mktemp("host")) as host:
        host.mailer, host.port = sandbox.account("existing-project"), free_port()
        host.environment |= {"MAILER_URL": host.mailer.url, "SECRET_KEY": "the first key"}
        host.create()
        shutil.copytree(APPS / "host", host.folder, dirs_exist_ok=True)
        host.use_the_runs_database(pooled=True)
        host.append("config/settings.py", SETTINGS)
        host.append("operations.toml", REMOTE)
        host.manage("makemigrations", "people")
        host.manage("migrate")
        bearer = {"Authorization": f"Bearer {host.shell(PEOPLE)}"}
        host.site, host.api = host.client(), host.client(f"{PREFIX}/api/v1", headers=bearer)
        host.serve()
        yield host


@pytest.fixture
def host(running_host):
    yield running_host
    print(running_host.logs())


def test_ext_1_run_is_refused_under_atomic_requests_and_works_in_a_view_that_opts_out(host):
    refused = host.site.get("/run/inline")
    assert refused.status_code == 409 and "non_atomic_requests" in refused.text
    assert (host.site.get("/status/inline").text, host.mails("inline")) == ("none", 0)
    host.mailer.script("drop_reply", match="inline")
    assert [host.site.get("/run_outside/inline").text for _ in range(2)] == ["done", "done"]
    assert host.mails("inline") == 1


def test_the_api_works_under_the_prefix_and_atomic_requests(host):
    assert host.api.get("/openapi.json").json()["servers"] == [{"url": f"{PREFIX}/api/v1"}]
    started = host.api.post("/operations", json={"operation": "payout", "key": "k"}).json()
    claims = [host.api.post(f"/operations/{started['id']}/stages/transfer/claim") for _ in range(2)]
    assert [each.status_code for each in claims] == [201, 409]
    reported = host.api.post(f"/claims/{claims[0].json()['id']}/outcome", json={"outcome": "done"})
    assert reported.json()["state"] == "done"


@pytest.mark.long
def test_the_hosts_cluster_and_the_worker_each_do_their_own_work_alone(host):
    def jobs():
        log = host.folder / "jobs.log"
        return log.read_text().split() if log.exists() else []

    host.stop("worker")
    host.start("cluster", "python", "manage.py", "qcluster")
    host.site.get("/start/waits")
    host.site.get("/enqueue/1")
    wait_for(jobs, "the host's task")
    assert (host.site.get("/status/waits").text, host.mails("waits")) == ("pending", 0)

    host.work()
    host.site.get("/enqueue/2")
    host.wait_for_status("waits", "done")
    wait_for(lambda: len(jobs()) == 2, "the host's task beside the worker")

    host.stop("cluster")
    queued = host.site.get("/enqueue/3").text
    host.site.get("/start/alone")
    host.wait_for_status("alone", "done")
    assert jobs() == ["the-hosts"] * 2
    tables = host.shell(
        "from django_q.models import OrmQ, Schedule, Task\n"
        "print(*(each.task_id() for each in OrmQ.objects.filter(lock__isnull=False)))\n"
        "print(*{each.func for each in [*Task.objects.all(), *Schedule.objects.all()]})"
    ).splitlines()
    assert queued in tables[0].split() and tables[1] == "shop.jobs.which_cluster"


def test_job_2_work_started_in_a_request_commits_or_rolls_back_with_it(host):
    host.work()
    assert host.site.get("/start/rolled-back?fail").status_code == 500
    host.site.get("/start/committed")
    host.wait_for_status("committed", "done")
    assert (host.site.get("/status/rolled-back").text, host.mails("rolled-back")) == ("none", 0)


@pytest.mark.postgres
def test_job_t1_behind_pgbouncer_two_workers_and_lost_replies_make_no_duplicate(host):
    host.work()
    host.start("second", "python", "manage.py", "reconcile", "worker", "--lane", "interactive")
    wait_for(lambda: "worker_started" in (host.folder.parent / "second.log").read_text(), "the second worker")
    host.mailer.script("drop_reply", match="pooled", every=4)
    keys = [f"pooled-{number}" for number in range(40)]
    for key in keys * 2:
        host.site.get(f"/start/{key}")
    for key in keys:
        host.wait_for_status(key, "done")
    host.stop("second")
    assert sorted(to for each in host.mailer.effects() if (to := each["body"]["to"]) in keys) == sorted(keys)
    with psycopg.connect(f"postgresql://any@127.0.0.1:{host.pool_port}/pgbouncer", autocommit=True) as pool:
        shown = psycopg.ClientCursor(pool, row_factory=psycopg.rows.dict_row).execute("SHOW POOLS")
        (ours,) = [each for each in shown if each["database"] != "pgbouncer"]
    assert ours["pool_mode"] == "transaction" and ours["cl_active"] + ours["cl_waiting"] > 0


def test_rotating_secret_key_loses_no_work_claim_or_token(host):
    host.stop("worker")
    host.site.get("/start/before-rotation")
    host.api.post("/operations", json={"operation": "payout", "key": "before-rotation"})
    claim = host.api.post("/claims").json()
    reference = host.api.get("/operations", params={"operation": "receipt", "key": "before-rotation"}).json()
    host.environment["SECRET_KEY"] = "the second key"
    host.serve()
    host.work()
    host.site.get("/start/before-rotation")
    host.wait_for_status("before-rotation", "done")
    assert len(host.mailer.effects(reference["items"][0]["stages"]["notify"]["reference"])) == 1
    assert host.mails("before-rotation") == 1
    assert host.api.post(f"/claims/{claim['id']}/outcome", json={"outcome": "done"}).json()["state"] == "done"


@pytest.mark.long
def test_people_with_uuid_keys_take_a_case_from_proposal_to_approval_in_the_console(host):
    def open_cases():
        return host.api.get("/cases", params={"operation": "receipt"}).json()["items"]

    host.work()
    host.mailer.script("drop_request", match="lost")
    host.site.get("/start/lost")
    (case,) = wait_for(open_cases, "the case")
    assert (case["reason"], case["owner"]) == ("missing", "on-call@example.com")
    assigned = host.api.post(f"/cases/{case['id']}/assign", json={"owner": "operator@example.com"})
    assert assigned.json()["owner"] == "operator@example.com"
    proposal = host.api.post(f"/cases/{case['id']}/proposals", json={}).json()
    assert (proposal["state"], host.mails("lost")) == ("pending", 0)

    seen = visit_every_page(host.sign_in("on-call"))
    assert sum("operator@example.com" in page.text for page in seen.values()) >= 2
    assert {f"{PREFIX}/{page}/" for page in ("queue", "teams", "approvals", "incidents")} <= seen.keys()
    approver, page = host.sign_in("approver"), f"{PREFIX}/approvals/{proposal['id']}/"
    form = dict(re.findall(r'name="(csrfmiddlewaretoken|digest)" value="([^"]*)"', approver.get(page).text))
    assert approver.post(page, data={**form, "do": "approve"}).status_code == 200
    host.wait_for_status("lost", "done")
    assert (host.mails("lost"), open_cases()) == (1, [])
    assert host.api.get(f"/proposals/{proposal['id']}").json()["approvers"] == ["approver@example.com"]


def visit_every_page(browser):
    """Follows links from the console's first page. All stay under the prefix, and all load."""
    seen, waiting, kinds = {}, [f"{PREFIX}/"], Counter()
    while waiting:
        path = waiting.pop()
        kinds[kind := re.sub(r"\d+", "N", path)] += path not in seen
        if path not in seen and kinds[kind] <= 2:
            seen[path] = page = browser.get(path)
            assert path.startswith(PREFIX) and page.status_code == 200, path
            if "html" in page.headers["content-type"]:
                waiting += re.findall(r'(?:href|src)="(/[^"?#]*)', page.text)
    return seen
