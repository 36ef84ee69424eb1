import os
import pkgutil
import sys
from argparse import ArgumentParser, Namespace
from contextlib import suppress
from importlib import import_module
from typing import Any

from django.core.exceptions import ImproperlyConfigured
from django.core.management.base import BaseCommand, CommandError, CommandParser
from django.db import Error, OperationalError, ProgrammingError, connection

from reconcile import commands
from reconcile.errors import ReconcileError
from reconcile.models import Stage


class _Subcommand(CommandParser):
    """Imports its module when it is chosen, so that a worker does not load what a statement needs."""

    def __init__(self, module: str = "", **options: Any) -> None:
        super().__init__(**options)
        self._module = module

    def load(self) -> None:
        if self._module:
            module, self._module = import_module(self._module), ""
            self.description = module.__doc__
            self.set_defaults(module=module)
            module.add_arguments(self)

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        self.load()
        return super().parse_known_args(args, namespace)


class Command(BaseCommand):
    help = "Run, inspect and repair operations."
    requires_system_checks: Any = []

    def add_arguments(self, parser: ArgumentParser) -> None:
        from_shell = getattr(self, "_called_from_command_line", False)
        choices = parser.add_subparsers(
            dest="subcommand", required=True, parser_class=_Subcommand, metavar="SUB"
        )
        listing = from_shell and (
            sys.argv[-1] == "reconcile" or sys.argv[-2:] in (["reconcile", "-h"], ["reconcile", "--help"])
        )
        for found in pkgutil.iter_modules(commands.__path__):
            module = f"{commands.__name__}.{found.name}"
            summary = (import_module(module).__doc__ or "").partition("\n")[0] if listing else ""
            choices.add_parser(
                found.name.replace("_", "-"), module=module, help=summary, called_from_command_line=from_shell
            )

    def handle(self, *args: Any, **options: Any) -> None:
        module = options["module"]
        try:
            if getattr(module, "CHECKS", True):
                self.check(tags=["reconcile"])
            if getattr(module, "RETRIES_THE_DATABASE", False):
                _refuse_without_tables()
            module.run(Namespace(**options), self.stdout)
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
