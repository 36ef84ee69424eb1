"""The `reconcile` management command as the standalone site runs it, which sets up an empty database."""

from argparse import RawDescriptionHelpFormatter
from typing import Any

from django.apps import apps
from django.core.management import call_command
from django.core.management.base import CommandError, CommandParser
from django.db import OperationalError, connection

from reconcile.commands import SUBCOMMANDS
from reconcile.db import dialect, django_internals
from reconcile.management.commands import reconcile


class Command(reconcile.Command):
    suppressed_base_arguments = {
        *("--version", "--verbosity", "--settings", "--pythonpath"),
        *("--traceback", "--no-color", "--force-color"),
    }

    def __init__(self, *, has_database: bool, program_epilog: str) -> None:
        """`program_epilog` ends the help of the `reconcile` program. Under manage.py it is empty."""
        super().__init__()
        self.has_database, self.program_epilog = has_database, program_epilog

    def create_parser(self, prog_name: str, subcommand: str, **options: Any) -> CommandParser:
        if not self.program_epilog:
            return super().create_parser(prog_name, subcommand, **options)
        parser = super().create_parser(
            "reconcile", "", epilog=self.program_epilog, formatter_class=RawDescriptionHelpFormatter
        )
        parser.prog = "reconcile"
        return parser

    def handle(self, *args: Any, **options: Any) -> None:
        subcommand = SUBCOMMANDS[options["subcommand"]]
        is_standalone = apps.is_installed("reconcile.site")  # A host project migrates its own database.
        try:
            if is_standalone and self.has_database and subcommand.sets_up_database:
                _set_up_database()
        except OperationalError:
            if not (subcommand.starts_without_database and dialect().HAS_SERVER):
                raise
            connection.close()
        super().handle(*args, **options)


def _set_up_database() -> None:
    """Only an empty database is migrated. Changing one that is in use is left to `migrate`."""
    if not django_internals.has_migrations_due():
        return
    with dialect().setup_lock():
        if not connection.introspection.table_names():
            call_command("migrate", verbosity=0, skip_checks=True)
        elif django_internals.has_migrations_due():
            raise CommandError("The database's tables are not up to date. Run: reconcile migrate")
