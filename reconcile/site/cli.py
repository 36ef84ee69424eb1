"""`reconcile SUB`, which is `manage.py reconcile SUB` on the standalone site."""

import os
import sys
from argparse import ArgumentParser
from importlib import import_module, metadata

from django.core.exceptions import ImproperlyConfigured

from reconcile.site.environment import DEMO_FILE, data_folder

DJANGOS_OWN = {
    "migrate": "Create or upgrade the database's tables.",
    "check": "Check the configuration. With --deploy, also what production needs.",
    "changepassword": "Set a user's password.",
    "clearsessions": "Delete expired sign-ins.",
}
_HELP = {"-h", "--help"}


def main() -> None:
    arguments = ["--help"] if sys.argv[1:] in ([], ["help"]) else sys.argv[1:]
    sys.argv = ["reconcile", *arguments]
    if arguments[0] == "--version":
        print(_version())
    elif arguments[0] in DJANGOS_OWN:
        _run(sys.argv)
    else:
        _run(["reconcile", "reconcile", *arguments], own_usage=True)


def manage() -> None:
    _run(sys.argv)


def _version() -> str:
    try:
        return metadata.version("reconcile-console")
    except metadata.PackageNotFoundError:
        return "not installed"


def _run(argv: list[str], own_usage: bool = False) -> None:
    ours = argv[2:] if argv[1:2] == ["reconcile"] else None
    if ours and ours[0] == "demo":  # It makes settings of its own.
        demo, parser = import_module("reconcile.commands.demo"), ArgumentParser("reconcile demo")
        parser.description = demo.__doc__
        demo.add_arguments(parser)
        return demo.run(parser.parse_args(ours[1:]), sys.stdout)

    bare = len(argv) < 2 or bool(_HELP & set(argv)) or ours == [] or (ours or [])[:2] == ["statement", "read"]
    module = os.environ.setdefault("DJANGO_SETTINGS_MODULE", _settings_module(bare))
    if not bare or not module.startswith("reconcile.site."):
        sys.path.append(os.getcwd())  # For the user's own apps, stages and settings.
    try:
        _execute(argv, own_usage, prepare=ours is not None and not bare and module.startswith("reconcile.site."))
    except ImproperlyConfigured as error:
        sys.exit(f"reconcile: {error}")
    except KeyboardInterrupt:
        sys.exit(130)


def _settings_module(bare: bool) -> str:
    if bare:
        return "reconcile.site.bare_settings"
    return "reconcile.site.demo.settings" if (data_folder() / DEMO_FILE).exists() else "reconcile.site.settings"


def _execute(argv: list[str], own_usage: bool, prepare: bool) -> None:
    import django
    from django.core.management import execute_from_command_line
    from django.db import OperationalError

    try:
        django.setup()
    except ModuleNotFoundError as error:
        raise ImproperlyConfigured(f"{error}. Check RECONCILE_APPS and the working directory.") from None
    from reconcile.site.command import Command

    try:
        if argv[1:2] == ["reconcile"]:
            Command(prepare=prepare, also=DJANGOS_OWN if own_usage else None).run_from_argv(argv)
        else:
            execute_from_command_line(argv)
    except OperationalError as error:
        sys.exit(f"reconcile: The database cannot be used: {' '.join(str(error).split())}")
