"""`reconcile SUB`, which is `manage.py reconcile SUB` on the standalone site."""

import os
import pkgutil
import sys
from argparse import ArgumentParser
from importlib import metadata

from django.core.exceptions import ImproperlyConfigured

from reconcile import commands
from reconcile.errors import DefinitionError
from reconcile.site.environment import DEMO_FILE, data_folder

MANAGEMENT_COMMANDS = {
    "migrate": "Create or upgrade the database's tables.",
    "check": "Check the configuration; with --deploy, for production.",
    "check-refunds": "Compare refunds' holds and ledger with the provider.",
    "changepassword": "Set a user's password.",
    "clearsessions": "Delete expired sign-ins.",
}


def main() -> None:
    first, *rest = ["--help"] if sys.argv[1:] in ([], ["help"]) else sys.argv[1:]
    sys.argv = ["reconcile", first, *rest]
    if first == "--version":
        print(_version())
    elif first in MANAGEMENT_COMMANDS:
        _run(["reconcile", first.replace("-", "_"), *rest])
    else:
        _run(["reconcile", "reconcile", first, *rest], as_program=True)


def manage() -> None:
    _run(sys.argv)


def _version() -> str:
    try:
        return metadata.version("reconcile-console")
    except metadata.PackageNotFoundError:
        return "not installed"


def _run(argv: list[str], as_program: bool = False) -> None:
    if argv[1:3] == ["reconcile", "demo"]:
        return _demo(argv[3:])
    bare = _needs_no_set_up(argv[1:])
    os.environ.setdefault("DJANGO_SETTINGS_MODULE", f"reconcile.site.{_settings_module(bare)}")
    sys.path.append(os.getcwd())  # For the user's own apps, stages and settings.
    try:
        _execute(argv, as_program, prepare=not bare)
    except ImproperlyConfigured as error:
        sys.exit(f"reconcile: {error}")
    except KeyboardInterrupt:
        sys.exit(130)


def _demo(arguments: list[str]) -> None:
    """It makes settings of its own, so Django is not set up first."""
    from reconcile.commands import demo

    parser = ArgumentParser("reconcile demo", description=demo.__doc__)
    demo.add_arguments(parser)
    demo.run(parser.parse_args(arguments), sys.stdout)


def _needs_no_set_up(arguments: list[str]) -> bool:
    if (
        not arguments
        or {"-h", "--help"} & set(arguments)
        or arguments[:3] == ["reconcile", "statement", "read"]
    ):
        return True
    known = {each.name.replace("_", "-") for each in pkgutil.iter_modules(commands.__path__)}
    return arguments[0] == "reconcile" and not known & set(arguments)  # It can only print its usage.


def _settings_module(bare: bool) -> str:
    if bare:
        return "bare_settings"
    return "demo.settings" if (data_folder() / DEMO_FILE).exists() else "settings"


def _execute(argv: list[str], as_program: bool, prepare: bool) -> None:
    import django
    from django.core.management import execute_from_command_line
    from django.db import DatabaseError

    try:
        django.setup()
    except ImportError as error:
        hint = "Check RECONCILE_APPS, DJANGO_SETTINGS_MODULE and the working directory."
        raise ImproperlyConfigured(f"{str(error).rstrip('.')}. {hint}") from None
    except DefinitionError as error:
        raise ImproperlyConfigured(str(error)) from None
    from reconcile.management.commands.reconcile import unusable
    from reconcile.site.command import Command

    try:
        if argv[1:2] == ["reconcile"]:
            Command(prepare=prepare, also=MANAGEMENT_COMMANDS if as_program else None).run_from_argv(argv)
        else:
            execute_from_command_line(argv)
    except DatabaseError as error:
        sys.exit(f"reconcile: {unusable(error)}")
