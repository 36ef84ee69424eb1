"""The table of subcommands of `manage.py reconcile` and of the `reconcile` program.

To add one, write a module with `add_arguments(parser)` and `run(options, out)`, and list it here.
Only the module of the chosen subcommand is imported.
"""

from dataclasses import dataclass
from importlib import import_module
from types import ModuleType


@dataclass(frozen=True)
class Subcommand:
    help: str
    module: str = ""  # By default, the module of the same name in this package.
    runs_checks: bool = True
    # The standalone site migrates an empty database before it runs the subcommand.
    sets_up_database: bool = True
    # It would take missing tables for an outage and keep trying, so they are looked for first.
    retries_database: bool = False
    # On the standalone site it starts even while the database's server is down.
    starts_without_database: bool = False


SUBCOMMANDS = {
    "adopt": Subcommand(
        "Take in a backlog of stuck work from a table or JSON lines. It is looked up, and nothing is sent."
    ),
    "audit": Subcommand(
        "Review every operation for lost or repeated work. It only reads, so it is safe in production.",
        sets_up_database=False,
    ),
    "backfill": Subcommand("Take in the failed jobs that a watched queue already holds. Nothing is run."),
    "demo": Subcommand(
        "Run everything on loopback and SQLite, with real faults injected. Prints the URL and sign-ins.",
        module="reconcile.site.demo.command",
        runs_checks=False,
    ),
    "drill": Subcommand(
        "Run the seven named tests against your own operations, on a throwaway database.",
        sets_up_database=False,
    ),
    "erase": Subcommand(
        "Erase one person's data, and keep the audit trail. Without --yes it only says what it would erase."
    ),
    "first-user": Subcommand("Create the first administrator, who adds everyone else in the console."),
    "list": Subcommand("List operations, oldest first, with the state of each stage."),
    "mcp": Subcommand(
        "Serve a coding agent over MCP. It can review, read and draft, and cannot approve or send.",
        runs_checks=False,  # It reaches the site through the HTTP API, and needs no database.
    ),
    "prune": Subcommand(
        'Erase and purge what RECONCILE["RETENTION"] says is old enough. Workers also do this, every hour.'
    ),
    "restore": Subcommand("Stop all calls after the database was restored or copied, and go on safely."),
    "review": Subcommand(
        "Review any project's code, or a change to it, for lost or repeated work. It runs none of that code.",
        runs_checks=False,
        sets_up_database=False,
    ),
    "serve": Subcommand(
        "Serve the site with gunicorn, on loopback unless told otherwise.",
        module="reconcile.site.server",
        starts_without_database=True,
    ),
    "show": Subcommand("Show one operation: its stages, their attempts and their cases."),
    "statement": Subcommand(
        "Read a provider's statement, or match it against our records.",
        runs_checks=False,  # No provider is called, and reading needs no database.
    ),
    "sweep": Subcommand(
        "Do one round of lookups and due work, then exit. For hosts that have cron and no worker.",
        retries_database=True,
    ),
    "token": Subcommand("Create, list and revoke the API's tokens."),
    "worker": Subcommand(
        "Run the processes for all lanes, and the sweep. Start any number, on any machines.",
        retries_database=True,
        starts_without_database=True,
    ),
}


def load(name: str) -> ModuleType:
    return import_module(SUBCOMMANDS[name].module or f"{__name__}.{name.replace('-', '_')}")
