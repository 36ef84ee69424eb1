import os
import sys
from argparse import ArgumentParser, Namespace
from contextlib import suppress
from typing import Any

from django.core.exceptions import ImproperlyConfigured
from django.core.management.base import BaseCommand, CommandError, CommandParser
from django.db import Error, OperationalError, ProgrammingError, connection

from reconcile.commands import SUBCOMMANDS, load
from reconcile.errors import ReconcileError
from reconcile.models import Stage


class _LazyParser(CommandParser):
    """Imports its subcommand only when chosen, so that a worker does not load what a statement needs."""

    def __init__(self, subcommand: str = "", **options: Any) -> None:
        super().__init__(**options)
        self._subcommand = subcommand

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        if self._subcommand:
            load(self._subcommand).add_arguments(self)
            self._subcommand = ""
        return super().parse_known_args(args, namespace)


class Command(BaseCommand):
    help = "Run, inspect and repair operations."
    requires_system_checks: Any = []

    def add_arguments(self, parser: ArgumentParser) -> None:
        choices = parser.add_subparsers(
            dest="subcommand", required=True, parser_class=_LazyParser, metavar="SUB"
        )
        for name, subcommand in SUBCOMMANDS.items():
            choices.add_parser(name, subcommand=name, help=subcommand.help, description=subcommand.help)

    def handle(self, *args: Any, **options: Any) -> None:
        subcommand = SUBCOMMANDS[options["subcommand"]]
        try:
            if subcommand.runs_checks:
                self.check(tags=["reconcile"])
            if subcommand.retries_database:
                _refuse_without_tables()
            load(options["subcommand"]).run(Namespace(**options), self.stdout)
        except (ReconcileError, ImproperlyConfigured) as error:
            raise CommandError(str(error)) from None
        except (OperationalError, ProgrammingError) as error:
            _refuse_without_tables()
            raise CommandError(unusable(error)) from error
        except UnicodeEncodeError as error:
            text = error.object[error.start : error.end]
            raise CommandError(
                f"{text!a} cannot be written in {error.encoding}. Arguments and the terminal must use UTF-8."
            ) from error
        except BrokenPipeError:  # As when `head` has read enough. Python would report it again on exit.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            sys.exit(141)


def unusable(error: Exception) -> str:
    return f"The database cannot be used: {' '.join(str(error).split())}"


def _refuse_without_tables() -> None:
    with suppress(Error):
        if Stage._meta.db_table not in connection.introspection.table_names():
            raise CommandError("The database does not have Reconcile's tables. Run: manage.py migrate")
