import pkgutil
import sys
from argparse import ArgumentParser, Namespace
from importlib import import_module
from typing import Any

from django.core.exceptions import ImproperlyConfigured
from django.core.management.base import BaseCommand, CommandError, CommandParser

from reconcile import commands
from reconcile.errors import ReconcileError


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
            module.run(Namespace(**options), self.stdout)
        except (ReconcileError, ImproperlyConfigured) as error:
            raise CommandError(str(error)) from None
