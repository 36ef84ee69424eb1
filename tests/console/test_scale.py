"""Pages cost the same however much there is. CONSOLE_ROWS=100000 compares 100,000 with 1,000,000."""

import os
import time
from contextlib import contextmanager

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from reconcile.cases import controls
from reconcile.models import Evidence, OperationRecord, Stage
from reconcile.models.access import AuditEntry
from reconcile.models.derived import Bookmark
from reconcile.search import index
from reconcile.trends import counting
from tests.console import routes, scene

ROWS = int(os.environ.get("CONSOLE_ROWS", 1500))
GENEROUS = dict.fromkeys(("SEARCH_RATE", "EXPORT_RATE", "REPORT_RATE"), "1000/m")


def pages_of(world):
    visits = routes.visits(scene.build(world))
    return [visit for visit in visits if visit.method == "get" and not visit.name.startswith("statement")]


def label(visit):
    return f"{visit.name} {visit.args} {visit.data}"


@pytest.mark.long
def test_no_page_makes_more_queries_when_it_has_more_rows(world, client_of, configure):
    configure(CONSOLE=GENEROUS)
    client, pages = client_of("on-call"), pages_of(world)

    def counts():
        found = {}
        for visit in pages:
            with CaptureQueriesContext(connection) as queries:
                visit(client).getvalue()
            found[label(visit)] = len(queries)
        return found

    pages[0](client)
    few = counts()
    controls.resume(world.users["operator"], "provider", "files")
    scene.build(world, "-more")
    world.proposed(*world.exhausted("abcdefgh"))
    assert {name: (few[name], count) for name, count in counts().items() if count > few[name]} == {}
    assert max(few.values()) <= 47


def copy(row, first, last, **changed):
    """Copies of a row with the ids from `first` to `last`. A changed column is SQL, where `n` is the id."""
    table, quote = row._meta.db_table, connection.ops.quote_name
    columns = [field.column for field in row._meta.fields]
    values = ", ".join({"id": "n", **changed}.get(column, quote(column)) for column in columns)
    with connection.cursor() as cursor:
        cursor.execute(
            f"WITH RECURSIVE ids(n) AS (SELECT {first} UNION ALL SELECT n + 1 FROM ids WHERE n < {last}) "
            f"INSERT INTO {table} ({', '.join(map(quote, columns))}) "
            f"SELECT {values} FROM ids, {table} WHERE id = {row.id}"
        )


def grow(record, count):
    """More settled work like `record`, each with a stage, evidence and an audit entry."""
    tables = (OperationRecord, Stage, Evidence, AuditEntry)
    first = max(model.objects.latest("id").id for model in tables) + 1
    span, stage = (first, first + count - 1), record.stages.get()
    copy(record, *span, identity="'i' || n", key="'k' || n")
    copy(stage, *span, operation_id="n", reference="'r' || n", provider_ref="'p' || n")
    copy(stage.evidence.get(), *span, stage_id="n", request_id="'q' || n")
    copy(AuditEntry.objects.earliest("id"), *span, operation_id="n")
    for feed in (index.OPERATIONS, index.EVIDENCE, counting.EVIDENCE):  # As if the sweep had kept up.
        Bookmark.objects.update_or_create(name=feed.name, defaults={"position": span[1]})
    if connection.vendor == "postgresql":
        with connection.cursor() as cursor:
            cursor.execute(f"SELECT setval('reconcile_auditentry_id_seq', {span[1]})")
            # Of every table. Its locks keep autovacuum from changing a plan between two measurements.
            cursor.execute(f"ANALYZE {', '.join(connection.introspection.table_names())}")


@contextmanager
def work_done():
    """The database's own count of its work: rows read by PostgreSQL, hundreds of SQLite's instructions."""
    work = []
    if connection.vendor == "sqlite":
        connection.connection.set_progress_handler(lambda: work.append(1), 100)
        yield work
        connection.connection.set_progress_handler(None, 0)
        return
    sql = "SELECT sum(pg_stat_get_xact_tuples_returned(oid)) FROM pg_class WHERE relname LIKE 'reconcile%'"
    with connection.cursor() as cursor:
        [(before,)] = cursor.execute(sql).fetchall()
        yield work
        work.append(cursor.execute(sql).fetchone()[0] - before)


@pytest.mark.long
def test_cap_1_no_page_reads_more_when_there_is_ten_times_the_history(world, client_of, configure):
    configure(CONSOLE={**GENEROUS, "MAX_SCAN": ROWS // 2})
    settled = world.receipt.start("settled", {}, "acme")
    whole = ("operations-csv", "audit-csv", "review")  # Downloads and ledger checks read every row by design.
    pages = [visit for visit in pages_of(world) if visit.name not in whole]
    pages += [routes.get("operations", view=view) for view in ("unknown", "pending", "failed", "done")]
    pages += [routes.get("operations", **{name: "rare"}) for name in ("operation", "tenant", "batch")]
    pages += [routes.get("audit", **{name: "rare"}) for name in ("actor", "action", "tenant")]
    pages += [routes.get("audit", until="2020-01-01T00:00"), routes.get("search", q="nowhere")]
    lists = ("overview", "operations", "audit", "search")
    asked = [("on-call", visit) for visit in pages] + [
        ("outsider", visit) for visit in pages if visit.name in lists
    ]
    clients = {person: client_of(person) for person in ("on-call", "outsider")}

    def costs():
        found = {}
        for person, visit in asked:
            began = time.perf_counter()
            with work_done() as work:
                visit(clients[person]).getvalue()
            found[f"{person} {label(visit)}"] = (int(sum(work)), round(1000 * (time.perf_counter() - began)))
        return found

    grow(settled, ROWS)
    small = costs()
    grow(settled, 9 * ROWS)
    large = costs()
    for name in small:
        print(f"{name}: (work, ms) {small[name]} then {large[name]}")
    assert {
        name: (small[name], cost) for name, cost in large.items() if cost[0] > 1.2 * small[name][0] + 50
    } == {}


def test_the_queues_download_makes_no_query_for_each_row(world, client_of):
    record, client = world.unknown_payout(), client_of("on-call")
    span = 1_000_001, 1_000_200
    copy(record, *span, identity="'i' || n", key="'k' || n", parent_id=str(record.id))
    copy(record.stages.get(), *span, operation_id="n", reference="'r' || n")
    copy(record.cases.get(), *span, operation_id="n", stage_id="n")
    with CaptureQueriesContext(connection) as queries:
        assert len(client.get("/ops/queue/csv/").getvalue().splitlines()) == 202
    assert len(queries) < 30


@pytest.mark.both
def test_the_queues_work_grows_in_step_with_a_sudden_outage(world, client_of):
    if connection.vendor == "postgresql":  # Earlier tests leave dead rows and statistics, which sway plans.
        connection.check_constraints()  # TRUNCATE refuses while any check is pending.
        connection.cursor().execute("TRUNCATE reconcile_operation, reconcile_case CASCADE")
    [record], client = world.exhausted(["a"]), client_of("on-call")
    if connection.vendor == "postgresql":
        connection.cursor().execute("ANALYZE reconcile_case")  # The planner now believes in one case.

    def cost_with(first, last):
        copy(record, first, last, identity="'i' || n", key="'k' || n")
        copy(record.stages.get(), first, last, operation_id="n", reference="'r' || n")
        copy(record.cases.get(), first, last, operation_id="n", stage_id="n")
        with work_done() as work:
            for query in ("view=mine", "view=all&tenant=acme"):
                assert client.get(f"/ops/queue/?{query}").status_code == 200
        return sum(work)

    few = cost_with(1_000_001, 1_000_200)
    assert cost_with(1_000_201, 1_001_000) < 8 * few
