"""`reconcile SUB`, which is `manage.py reconcile SUB` on the standalone site."""

import os
import signal
import sys
from argparse import ArgumentParser
from importlib import metadata

import django
from django.core.exceptions import ImproperlyConfigured
from django.core.management import execute_from_command_line
from django.core.management.base import CommandError, OutputWrapper
from django.db import DatabaseError

from reconcile.commands import SUBCOMMANDS, load
from reconcile.errors import DefinitionError
from reconcile.site.environment import DEMO_FILE, data_folder

# Other management commands that the program offers beside the subcommands.
MANAGEMENT_COMMANDS = {
    "migrate": "Create or upgrade the database's tables.",
    "check": "Check the configuration; with --deploy, for production.",
    "check-refunds": "Compare refunds' holds and ledger with the provider.",
    "changepassword": "Set a user's password.",
    "clearsessions": "Delete expired sign-ins.",
}


def main() -> None:
    first, *rest = ["--help"] if sys.argv[1:] in ([], ["help"]) else sys.argv[1:]
    if first == "--version":
        print(_version())
    elif first in MANAGEMENT_COMMANDS:
        manage(["reconcile", first.replace("-", "_"), *rest])
    else:
        listed = [f"    {name:<16}{text}" for name, text in MANAGEMENT_COMMANDS.items()]
        manage(["reconcile", "reconcile", first, *rest], program_epilog="\n".join(["also:", *listed]))


def manage(argv: list[str], program_epilog: str = "") -> None:
    """Runs a command line that has the form of manage.py's."""
    if argv[1:3] == ["reconcile", "demo"]:
        return _demo(argv[3:])
    if argv[1:3] == ["reconcile", "review"]:
        return _review(argv[3:])
    # With a project's own settings, its folder comes first as under its manage.py, so that a package
    # named `operations` is the project's and not our example.
    in_a_project = "DJANGO_SETTINGS_MODULE" in os.environ and os.path.exists("manage.py")
    sys.path.insert(0 if in_a_project else len(sys.path), os.getcwd())
    has_database = _needs_database(argv[1:])
    os.environ.setdefault("DJANGO_SETTINGS_MODULE", _settings_module(has_database))
    try:
        _set_up_django()
        _execute(argv, has_database, program_epilog)
    except ImproperlyConfigured as error:
        sys.exit(f"reconcile: {error}")
    except KeyboardInterrupt:
        sys.exit(130)


def _version() -> str:
    try:
        return metadata.version("reconcile-console")
    except metadata.PackageNotFoundError:
        return "not installed"


def _demo(arguments: list[str]) -> None:
    """The demo makes settings of its own, so Django is not set up first."""
    demo = load("demo")
    parser = ArgumentParser("reconcile demo", description=SUBCOMMANDS["demo"].help)
    demo.add_arguments(parser)
    demo.run(parser.parse_args(arguments), sys.stdout)


def _review(arguments: list[str]) -> None:
    """Setting Django up could import the very project that is to be read and not run."""
    review = load("review")
    parser = ArgumentParser("reconcile review", description=SUBCOMMANDS["review"].help)
    review.add_arguments(parser)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # As when `head` has read enough.
    try:
        review.run(parser.parse_args(arguments), OutputWrapper(sys.stdout))
    except CommandError as error:
        print(f"reconcile: {error}", file=sys.stderr)
        sys.exit(error.returncode)
    except KeyboardInterrupt:
        sys.exit(130)


def _needs_database(arguments: list[str]) -> bool:
    if not arguments or {"-h", "--help"} & set(arguments):
        return False
    lacks_subcommand = arguments[0] == "reconcile" and SUBCOMMANDS.keys().isdisjoint(arguments)
    if arguments[:2] == ["reconcile", "mcp"]:
        return False
    return not lacks_subcommand and arguments[:3] != ["reconcile", "statement", "read"]


def _settings_module(has_database: bool) -> str:
    if not has_database:
        return "reconcile.site.bare_settings"
    is_demo = (data_folder() / DEMO_FILE).exists()
    return "reconcile.site.demo.settings" if is_demo else "reconcile.site.settings"


def _set_up_django() -> None:
    try:
        django.setup()
    except ImportError as error:
        hint = "Check RECONCILE_APPS, DJANGO_SETTINGS_MODULE and the working directory."
        raise ImproperlyConfigured(f"{str(error).rstrip('.')}. {hint}") from None
    except DefinitionError as error:
        raise ImproperlyConfigured(str(error)) from None


def _execute(argv: list[str], has_database: bool, program_epilog: str) -> None:
    # These import models, so Django must be set up first.
    from reconcile.management.commands.reconcile import unusable
    from reconcile.site.command import Command

    try:
        if argv[1:2] == ["reconcile"]:
            Command(has_database=has_database, program_epilog=program_epilog).run_from_argv(argv)
        else:
            execute_from_command_line(argv)
    except DatabaseError as error:
        sys.exit(f"reconcile: {unusable(error)}")
