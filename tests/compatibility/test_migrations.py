from django.db.migrations.loader import MigrationLoader


def test_each_upgrade_locks_one_table_so_that_it_cannot_deadlock_with_a_running_worker():
    tables = {
        name: {getattr(change, "model_name", None) or change.name.lower() for change in migration.operations}
        for (app, name), migration in MigrationLoader(None).disk_migrations.items()
        if app in ("reconcile", "operations") and not migration.initial
    }
    assert tables
    assert {name: changed for name, changed in tables.items() if len(changed) > 1} == {}
