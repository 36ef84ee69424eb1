"""The `reconcile` management command, as the standalone site runs it."""

import fcntl
from argparse import RawDescriptionHelpFormatter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from django.apps import apps
from django.core.management import call_command
from django.core.management.base import CommandError, CommandParser
from django.db import OperationalError, connection
from django.db.migrations.executor import MigrationExecutor

from reconcile.management.commands import reconcile

_LOCK = 0x7265636F6E  # Any number that no other application takes.
_OUTLIVE_THE_DATABASE = ("serve", "worker")


class Command(reconcile.Command):
    suppressed_base_arguments = {
        *(
            "--version",
            "--verbosity",
            "--settings",
            "--pythonpath",
            "--traceback",
            "--no-color",
            "--force-color",
        )
    }

    def __init__(self, *, prepare: bool, also: Mapping[str, str] | None) -> None:
        """`also` lists the commands beside the subcommands, when this is the `reconcile` program."""
        super().__init__()
        self.prepare, self.also = prepare, also

    def create_parser(self, prog_name: str, subcommand: str, **options: Any) -> CommandParser:
        if self.also is None:
            return super().create_parser(prog_name, subcommand, **options)
        epilog = "\n".join(["also:", *(f"    {name:<16}{text}" for name, text in self.also.items())])
        parser = super().create_parser(
            "reconcile", "", epilog=epilog, formatter_class=RawDescriptionHelpFormatter
        )
        parser.prog = "reconcile"
        return parser

    def handle(self, *args: Any, **options: Any) -> None:
        try:
            # A host project migrates itself, and a subcommand may bring a database of its own.
            wanted = self.prepare and getattr(options["module"], "PREPARES", True)
            if wanted and apps.is_installed("reconcile.site"):
                prepare_database()
        except OperationalError:
            if connection.vendor == "sqlite" or options["subcommand"] not in _OUTLIVE_THE_DATABASE:
                raise
            connection.close()
        super().handle(*args, **options)


def prepare_database() -> None:
    """An empty database is set up. Changing one that is in use is left to `migrate`."""
    if not _migrations_due():
        return
    with _one_process_at_a_time():
        if not connection.introspection.table_names():
            call_command("migrate", verbosity=0, skip_checks=True)
        elif _migrations_due():
            raise CommandError("The database's tables are not up to date. Run: reconcile migrate")


def _migrations_due() -> bool:
    executor = MigrationExecutor(connection)
    return bool(executor.migration_plan(executor.loader.graph.leaf_nodes()))


@contextmanager
def _one_process_at_a_time() -> Iterator[None]:
    if connection.vendor == "sqlite":
        with open(f"{connection.settings_dict['NAME']}-setup", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield
        return
    # A transaction's lock, on a connection of its own, also holds through a pooler.
    holder = connection.copy()
    try:
        with holder.cursor() as cursor:
            cursor.execute("BEGIN")
            cursor.execute("SELECT pg_advisory_xact_lock(%s)", [_LOCK])
        yield
    finally:
        holder.close()
