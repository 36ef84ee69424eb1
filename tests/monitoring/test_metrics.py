import math
import re

import pytest
from django.core.exceptions import ImproperlyConfigured
from django.db import connection

from reconcile.engine import claims, results
from reconcile.restores import recovery
from reconcile.worker import heartbeat
from reconcile.worker.perform import perform
from tests.monitoring.conftest import TOKEN
from tests.support import stage_of


@pytest.mark.parametrize("header", ["", "Bearer", "Bearer wrong", "Bearer é", f"Basic {TOKEN}", TOKEN])
def test_metrics_need_the_token(scrape, client, header):
    assert client.get("/ops/metrics", headers={"Authorization": header}).status_code == 401


def test_metrics_are_off_without_a_token_and_refuse_a_short_one(client, configure):
    assert client.get("/ops/metrics", headers={"Authorization": "Bearer "}).status_code == 404
    configure(METRICS={"TOKEN": "short"})
    with pytest.raises(ImproperlyConfigured, match="at least 16"):
        client.get("/ops/metrics")


def test_metrics_show_unknowns_cases_delay_latency_errors_and_the_sweep(scrape, notice, clock):
    operation, account = notice("neither", operation={"team": "payments"})
    calm = scrape()
    assert (
        calm["stages", "notice", "unknown"]
        == calm["cases_overdue", "payments"]
        == calm["workers", "bulk"]
        == 0
    )
    assert calm["sweep_age_seconds",] == math.inf

    account.script("slow", seconds=0.2)
    operation.run("slow")
    account.script("drop_reply")
    operation.run("lost")
    operation.start("waiting")
    heartbeat.beat("interactive", swept=True, alive_for=3600)
    clock.sleep(200)
    found = scrape()
    assert found["stages", "notice", "unknown"] == found["queue_depth", "interactive", "notice"] == 1
    for age in [
        ("oldest_stage_seconds", "notice", "unknown"),
        ("queue_delay_seconds", "interactive", "notice"),
    ]:
        assert 200 <= found[age] < 290
    assert 200 <= found["sweep_age_seconds",] < 290
    assert (
        found["recent_calls", "done", "notice", "send"]
        == found["recent_calls", "unknown", "notice", "send"]
        == 1
    )
    assert found["recent_call_seconds", "notice", "0.99", "send"] >= 0.2
    assert (found["cases_open", "payments"], found["cases_overdue", "payments"]) == (1, 0)
    assert (found["workers", "interactive"], found["pauses", "restore"]) == (1, 0)

    clock.sleep(30 * 86_400)
    recovery.declare("operator")
    later = scrape()
    assert (
        later["cases_overdue", "payments"],
        later["workers", "interactive"],
        later["pauses", "restore"],
    ) == (1, 0, 1)
    assert ("recent_calls", "done", "notice", "send") not in later


def test_a_later_stage_is_not_counted_as_delayed_while_it_waited_its_turn(scrape, notice, clock):
    operation, account = notice(stages=["a", "b"])
    record = operation.start("k")
    clock.sleep(3000)
    results.report(perform(claims.claim_stage(stage_of(record, "a").id)))
    found = scrape()
    assert (len(account.effects()), found["queue_depth", "interactive", "notice"]) == (1, 1)
    assert found["queue_delay_seconds", "interactive", "notice"] < 1000


@pytest.mark.sqlite
def test_no_query_of_a_scrape_reads_the_whole_history(scrape):
    statements = []

    def keep(execute, sql, params, *more):
        statements.append((sql, params))
        return execute(sql, params, *more)

    with connection.execute_wrapper(keep):
        scrape()
    with connection.cursor() as cursor:
        cursor.execute("SELECT name FROM sqlite_master WHERE type = 'index' AND sql LIKE '%%WHERE%%'")
        partial = {name for (name,) in cursor.fetchall()}
        plans = [
            row[3]
            for sql, params in statements
            for row in cursor.execute(f"EXPLAIN QUERY PLAN {sql}", params).fetchall()
        ]
    scans = [
        each for each in plans if re.match(r"SCAN reconcile_(stage|evidence|operation|case|webhook)", each)
    ]
    assert len(statements) > 10
    assert [each for each in scans if each.split()[-1] not in partial] == []
