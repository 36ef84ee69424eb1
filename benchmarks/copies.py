"""A long history, made by SQL from copies of operations that were really run."""

from typing import Any

from django.db import connection

from benchmarks import host
from reconcile.testing.sandbox import Account

FIRST_ID = 10**9  # Copies take ids from here, the same in every table, so that they point at one another.
ONE_IN = 1000
TENANTS = 499

_AGO = "now() - (1 + n %% 8760) * interval '1 hour' - (n %% 3600) * interval '1 second'"
_OWN = {
    "identity": "md5(n::text)",
    "key": "'order-' || n",
    "tenant": f"'tenant-' || n %% {TENANTS}",
    "input": "jsonb_build_object('url', 'https://shop.example/download/' || md5('l' || n))",
    "reference": "'rc' || md5('r' || n)",
    "provider_ref": "CASE WHEN t.provider_ref = '' THEN '' ELSE md5('p' || n) END",
    "request_id": "CASE WHEN t.request_id = '' THEN '' ELSE md5('q' || n) END",
    "operation_id": f"{FIRST_ID} + n",
    "stage_id": f"{FIRST_ID} + n",
    "id": f"{FIRST_ID} + n",
    **dict.fromkeys(("created_at", "changed_at", "started_at", "opened_at", "at"), _AGO),
    "settled_at": f"CASE WHEN t.settled_at IS NOT NULL THEN {_AGO} END",
}


def copy(row: Any, numbers: range, which: str) -> None:
    table, columns = row._meta.db_table, [field.column for field in row._meta.fields]
    names = ", ".join(f'"{column}"' for column in columns)
    values = ", ".join(_OWN.get(column, f't."{column}"') for column in columns)
    with connection.cursor() as cursor:
        cursor.execute(
            f"INSERT INTO {table} ({names}) SELECT {values} FROM {table} t, generate_series(%s, %s) n "
            f"WHERE t.id = %s AND n %% {ONE_IN} {which}",
            [numbers.start, numbers.stop - 1, row.id],
        )


def grow(models: dict[str, list[Any]], numbers: range) -> None:
    with connection.cursor() as cursor:
        cursor.execute(
            "SET session_replication_role = replica"
        )  # The copies' keys are right by construction.
        for which, rows in models.items():
            for row in rows:
                copy(row, numbers, which)
        cursor.execute("SET maintenance_work_mem = '1GB'")
        _index(cursor, numbers)
        for statement in ("RESET session_replication_role", "VACUUM ANALYZE", "CHECKPOINT"):
            cursor.execute(statement)


def models_to_copy(account: Account) -> dict[str, list[Any]]:
    def rows_of(key: str) -> list[Any]:
        record = host.operation("one").run(key)
        stage = record.stages.get()
        return [record, stage, stage.attempts.get(), stage.evidence.earliest("id"), *stage.cases.all()]

    done = rows_of("done")
    account.script("drop_request")
    account.script("fail", on="lookup")
    return {"<> 0": done, "= 0": rows_of("unknown")}


# The terms that the sweep would give each copy. `_index` checks some against the sweep's own.
_TERMS = f"""
INSERT INTO reconcile_searchterm (term, operation_id, tenant_code)
SELECT term, id, CASE WHEN is_start THEN code END FROM (
    SELECT o.id, o.key, substr(o.key, 7) AS number, o.input ->> 'url' AS url, s.reference, s.provider_ref,
        e.request_id, (%(codes)s::int[])[(o.id - {FIRST_ID}) %% {TENANTS} + 1] AS code
    FROM reconcile_operation o JOIN reconcile_stage s USING (id) JOIN reconcile_evidence e USING (id)
    WHERE o.id BETWEEN %(first)s AND %(last)s
) copied, LATERAL (
    SELECT convert_to(word, 'UTF8'), true
        FROM unnest(ARRAY[key, number, reference, provider_ref, request_id]) word WHERE word <> ''
    UNION ALL SELECT '\\xff'::bytea || substr(sha256(convert_to(form, 'UTF8')), 1, 10), true
        FROM unnest(ARRAY[substr(url, 9), right(url, 32)]) form
    UNION ALL SELECT convert_to(substr(key, place, 12), 'UTF8'), false
        FROM generate_series(length(key) - 3, 2, -3) place WHERE place <> 7
    UNION ALL SELECT convert_to(substr(provider_ref, place, 12), 'UTF8'), false
        FROM generate_series(length(provider_ref) - 3, 2, -3) place
        WHERE substr(provider_ref, place, 12) NOT IN (number, right(key, 4))
) terms (term, is_start)
"""
_TALLIES = """
INSERT INTO reconcile_tally (seconds, start, is_total, tenant, provider, account, team, calls, errors,
    unknowns, timed, total_ms, slowest_ms, settled_alone, settled_with_help)
SELECT %(seconds)s, floor(extract(epoch FROM at) / %(seconds)s) * %(seconds)s, s.tenant IS NULL,
    coalesce(s.tenant, ''), provider, '', 'benchmark', count(*), 0, count(*) FILTER (WHERE kind = 'unknown'),
    count(*), sum(took_ms), max(took_ms), 0, 0
FROM reconcile_evidence e JOIN reconcile_stage s ON s.id = e.stage_id
WHERE at >= %(since)s AND e.id > %(first)s
GROUP BY 2, provider, ROLLUP (s.tenant)
"""
_INDEXES = """
SELECT indexname, indexdef FROM pg_indexes
WHERE tablename = 'reconcile_searchterm' AND indexname NOT LIKE '%pkey'
"""


def _index(cursor: Any, numbers: range) -> None:
    """As if the sweep had kept up. Building the indexes afresh is far quicker than adding to them."""
    from reconcile.db import clock
    from reconcile.models import OperationRecord
    from reconcile.models.derived import Bookmark, SearchTerm, Tally, TenantName
    from reconcile.search import index, terms, values
    from reconcile.trends import counting, periods

    tenants, last = [f"tenant-{number}" for number in range(TENANTS)], FIRST_ID + numbers.stop - 1
    indexes = dict(cursor.execute(_INDEXES).fetchall())
    cursor.execute(f"DROP INDEX {', '.join(indexes)}")
    cursor.execute("ALTER TABLE reconcile_searchterm DROP CONSTRAINT reconcile_searchterm_pkey")
    codes = [terms.tenant_code(tenant) for tenant in tenants]
    cursor.execute(_TERMS, {"codes": codes, "first": FIRST_ID + numbers.start, "last": last})
    cursor.execute("ALTER TABLE reconcile_searchterm ADD PRIMARY KEY (term, operation_id)")
    for definition in indexes.values():
        cursor.execute(definition)
    for record, theirs in values.of(OperationRecord.objects.filter(id__range=(last - 50, last))).items():
        copied = SearchTerm.objects.filter(operation_id=record.id).values_list("term", "tenant_code")
        if terms.of(theirs, record.tenant) != {bytes(term): code for term, code in copied}:
            raise SystemExit(f"The terms that SQL made for {record.key} are not those that the sweep would.")
    TenantName.objects.bulk_create(map(TenantName, tenants), ignore_conflicts=True)
    Tally.objects.all().delete()
    for period in periods.PERIODS.values():
        since = period.edges(clock.now())[0]
        cursor.execute(_TALLIES, {"seconds": period.seconds, "since": since, "first": FIRST_ID})
    for feed in (index.OPERATIONS, index.EVIDENCE, counting.EVIDENCE):
        Bookmark.objects.update_or_create(name=feed.name, defaults={"position": last})
        cursor.execute(
            "SELECT setval(pg_get_serial_sequence(%s, 'id'), %s)", [feed.model._meta.db_table, last]
        )
