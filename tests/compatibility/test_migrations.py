from django.db.migrations.loader import MigrationLoader


def table_of(change):
    """Code may touch any table, so it shares its migration with no other change."""
    return getattr(change, "model_name", None) or getattr(change, "name", str(id(change))).lower()


def test_each_upgrade_locks_one_table_so_that_it_cannot_deadlock_with_a_running_worker():
    tables = {
        name: set(map(table_of, migration.operations))
        for (app, name), migration in MigrationLoader(None).disk_migrations.items()
        if app in ("reconcile", "operations") and not migration.initial
    }
    assert tables
    assert {name: changed for name, changed in tables.items() if len(changed) > 1} == {}
