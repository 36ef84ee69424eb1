from argparse import ArgumentParser, Namespace

from django.core.management.base import CommandError, OutputWrapper

from reconcile.access import audit_trail
from reconcile.errors import ReconcileError
from reconcile.models import OperationRecord
from reconcile.restores import recovery
from reconcile.retention import people

SHOWN = 20


def add_arguments(parser: ArgumentParser) -> None:
    who = parser.add_mutually_exclusive_group(required=True)
    who.add_argument("--key", help="the operations with this key")
    who.add_argument("--value", help="the operations whose key or input has this value, such as an address")
    who.add_argument("--user", metavar="USERNAME", help="a user of the console")
    parser.add_argument(
        "--field", default="", metavar="PATH", help="look for --value in this input field only"
    )
    parser.add_argument("--operation", metavar="NAME", help="only operations of this name")
    parser.add_argument("--tenant", help="only operations of this tenant")
    parser.add_argument("--yes", action="store_true", help="do it; this cannot be undone")
    parser.add_argument("--actor", default=audit_trail.shell_user(), help="who to record")


def run(options: Namespace, out: OutputWrapper) -> None:
    narrowed = {"name": options.operation, "tenant": options.tenant}
    narrowed = {column: value for column, value in narrowed.items() if value is not None}
    if (options.field and options.value is None) or (options.user is not None and narrowed):
        raise CommandError("--field goes with --value, and --operation and --tenant do not go with --user.")
    if options.yes:
        recovery.refuse_while_held()
    if options.user is not None:
        user = people.find_user(options.user)
        if options.yes:
            name = people.erase_user(user, options.actor)
            out.write(f"The account is shut, and is called {name} everywhere.")
        else:
            out.write(f"User {user.pk} would be shut and renamed everywhere. Add --yes to do it.")
        return
    among = OperationRecord.objects.filter(**narrowed)
    if options.key is not None:
        ids = people.with_key(among, options.key)
    else:
        ids = people.with_value(among, options.value, options.field)
    result = people.erase_operations(ids, options.actor, dry_run=not options.yes)
    outcome = "erased." if options.yes else "would be erased. Add --yes to do it."
    out.write(f"{result.count:,} operations {outcome}")
    left = []
    if waiting := result.still_open:
        shown = ", ".join(map(str, waiting[:SHOWN])) + "..." * (len(waiting) > SHOWN)
        left.append(
            f"{len(waiting):,} more are open, or in an open case or proposal, and are left whole. "
            f"Settle or cancel them, then run this again. Ids: {shown}"
        )
    if options.value is not None and not options.field and options.operation is None:
        left += _erase_copies(options, out)
    if left:
        raise CommandError("\n".join(left))


def _erase_copies(options: Namespace, out: OutputWrapper) -> list[str]:
    """Erases copies kept outside operations. Returns a sentence for each that had to be left."""
    left = []
    for copies in people.copies_of(options.value, options.tenant):
        try:
            people.erase_copies(copies, options.actor, dry_run=not options.yes)
        except ReconcileError as refusal:
            left.append(f"Left for a later run: {copies.what}. {refusal}")
        else:
            out.write(f"{'Also erased' if options.yes else 'Also to be erased'}: {copies.what}.")
    return left
