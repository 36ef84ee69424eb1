from concurrent.futures import ThreadPoolExecutor

from django.db import connection
from django.http import HttpResponse

from reconcile import throttle
from reconcile.models.console import Allowance
from reconcile.retention import pruning
from tests.manual import examples


def test_cap_4_callers_on_many_connections_at_once_share_one_limit(transactional_db):
    def ask(_):
        try:
            throttle.check("search", "someone", "10/h")
        except throttle.Throttled:
            return False
        finally:
            connection.close()
        return True

    with ThreadPoolExecutor(6) as pool:
        assert sum(pool.map(ask, range(30))) == 10


def test_cap_4_a_view_is_limited_by_address_whatever_headers_the_caller_writes(rf, clock):
    view = throttle.throttled("export", "1/m")(lambda request: HttpResponse())
    assert view(rf.get("/")).status_code == 200
    clock.sleep(20)
    refused = view(rf.get("/", headers={"X-Forwarded-For": "192.0.2.9"}))
    assert refused.status_code == 429 and 1 <= int(refused["Retry-After"]) <= 40
    assert view(rf.get("/", REMOTE_ADDR="192.0.2.1")).status_code == 200
    clock.sleep(2 * 3600)
    assert view(rf.get("/")).status_code == 200
    list(pruning.batches())
    assert Allowance.objects.count() == 1, "Windows that have ended are deleted."


def test_the_manuals_example_runs(rf, admin_user):
    exec(*examples("python-api.md"), example := {})
    request = rf.get("/")
    request.user = admin_user
    assert [example["sales_report"](request).status_code for _ in range(6)] == [200] * 5 + [429]
