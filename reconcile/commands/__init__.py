"""The table of subcommands of `manage.py reconcile` and of the `reconcile` program.

To add one, write a module with `add_arguments(parser)` and `run(options, out)`, and list it here.
Only the module of the chosen subcommand is imported.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class Subcommand:
    module: str
    help: str
    runs_checks: bool = True
    # The standalone site migrates an empty database before it runs the subcommand.
    sets_up_database: bool = True
    # It would take missing tables for an outage and keep trying, so they are looked for first.
    retries_database: bool = False
    # On the standalone site it starts even while the database's server is down.
    starts_without_database: bool = False


SUBCOMMANDS = {
    "adopt": Subcommand(
        "reconcile.commands.adopt",
        "Take in a backlog of stuck work from a table or JSON lines. It is looked up, and nothing is sent.",
    ),
    "audit": Subcommand(
        "reconcile.commands.audit",
        "Review every operation for lost or repeated work. It only reads, so it is safe in production.",
        sets_up_database=False,
    ),
    "demo": Subcommand(
        "reconcile.site.demo.command",
        "Run everything on loopback and SQLite, with real faults injected. Prints the URL and sign-ins.",
        runs_checks=False,
    ),
    "drill": Subcommand(
        "reconcile.commands.drill",
        "Run the seven named tests against your own operations, on a throwaway database.",
        sets_up_database=False,
    ),
    "erase": Subcommand(
        "reconcile.commands.erase",
        "Erase one person's data, and keep the audit trail. Without --yes it only says what it would erase.",
    ),
    "first-user": Subcommand(
        "reconcile.commands.first_user",
        "Create the first administrator, who adds everyone else in the console.",
    ),
    "list": Subcommand(
        "reconcile.commands.list", "List operations, oldest first, with the state of each stage."
    ),
    "prune": Subcommand(
        "reconcile.commands.prune",
        'Erase and purge what RECONCILE["RETENTION"] says is old enough. Workers also do this, every hour.',
    ),
    "restore": Subcommand(
        "reconcile.commands.restore",
        "Stop all calls after the database was restored or copied, and go on safely.",
    ),
    "serve": Subcommand(
        "reconcile.site.server",
        "Serve the site with gunicorn, on loopback unless told otherwise.",
        starts_without_database=True,
    ),
    "show": Subcommand(
        "reconcile.commands.show", "Show one operation: its stages, their attempts and their cases."
    ),
    "statement": Subcommand(
        "reconcile.commands.statement",
        "Read a provider's statement, or match it against our records.",
        runs_checks=False,  # No provider is called, and reading needs no database.
    ),
    "sweep": Subcommand(
        "reconcile.commands.sweep",
        "Do one round of lookups and due work, then exit. For hosts that have cron and no worker.",
        retries_database=True,
    ),
    "token": Subcommand("reconcile.commands.token", "Create, list and revoke the API's tokens."),
    "worker": Subcommand(
        "reconcile.commands.worker",
        "Run the processes for all lanes, and the sweep. Start any number, on any machines.",
        retries_database=True,
        starts_without_database=True,
    ),
}
