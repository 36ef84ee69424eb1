"""Erasing one person: a customer's operations, or a user of the console."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from django.apps import apps
from django.db import transaction
from django.db.models import CharField, QuerySet

from reconcile import signals
from reconcile.access import audit_trail
from reconcile.cases import routing
from reconcile.core.amendments import Amendment, amended
from reconcile.core.identity import checked_text, field_of
from reconcile.db import clock
from reconcile.engine import family
from reconcile.errors import InvalidInput, Refused
from reconcile.models import OperationRecord
from reconcile.models.access import AuditEntry, Profile
from reconcile.models.api import Token
from reconcile.models.cases import Membership
from reconcile.models.console import Preference
from reconcile.models.installation import UpkeepEntry
from reconcile.models.messages import Alert, Message
from reconcile.models.proposals import Proposal
from reconcile.proposals import actions
from reconcile.retention import erasure

# In any of our tables, a text column of such a name, or one that ends in "_by", records a user by name.
NAME_COLUMNS = ("actor", "author", "approver_name", "proposer_name")
# The audit trail's actions whose target is some other thing, which may bear a user's name by chance.
NOT_ABOUT_A_USER = r"^(pause|resume|download|.*_team|.*_token|statement\..*)$"


@dataclass
class Erased:
    count: int = 0
    still_open: list[int] = field(default_factory=list)


def with_key(among: QuerySet[OperationRecord], key: str) -> Iterator[int]:
    return iter(among.filter(key=checked_text(key, "key", required=True)).values_list("id", flat=True))


def with_value(among: QuerySet[OperationRecord], value: str, path: str = "") -> Iterator[int]:
    """The operations whose key or input, or field at `path`, holds the whole value in any letter case."""
    wanted, last = value.strip().casefold(), 0
    if not wanted:
        raise InvalidInput("The value is empty.")
    rows = among.order_by("id").values_list("id", "key", "input")
    proposed = _amendments(among)
    while chunk := list(rows.filter(id__gt=last)[:2000]):
        last = chunk[-1][0]
        for operation_id, key, input in chunk:
            later = [_at(changes, path) for changes in proposed.get(operation_id, ())]
            if _holds([field_of(input, path) if path else [key, input], later], wanted):
                yield operation_id


def _amendments(among: QuerySet[OperationRecord]) -> dict[int, list[Amendment]]:
    """Every amendment was proposed first, and one that was never approved holds its values too."""
    found = defaultdict(list)
    proposals = Proposal.objects.filter(action=actions.AMEND, operation__in=among)
    for operation_id, params in proposals.values_list("operation_id", "params"):
        found[operation_id].append(params.get("changes", {}))
    return found


def _at(changes: Amendment, path: str) -> Any:
    return field_of(amended({}, [changes]), path) if path else changes


def _holds(value: Any, wanted: str) -> bool:
    if isinstance(value, dict | list):
        return any(_holds(inner, wanted) for inner in (value.values() if isinstance(value, dict) else value))
    if value is None or isinstance(value, bool):
        return False
    return (value if isinstance(value, str) else json.dumps(value)).strip().casefold() == wanted


def _with_children(ids: Iterator[int]) -> Iterator[int]:
    """Children hold copies of their parent's input, and their keys are made from its key."""
    met: set[int] = set()
    while chunk := list(islice(ids, erasure.BATCH)):
        yield from (pk for pk in chunk if pk not in met)
        for records in family.generations(OperationRecord.objects.filter(parent_id__in=chunk)):
            children = set(records.values_list("id", flat=True)) - met
            met |= children
            yield from sorted(children.difference(chunk))


def erase_operations(ids: Iterable[int], actor: str, *, dry_run: bool = False, keys: bool = True) -> Erased:
    """Open work is left whole, because it cannot be settled without its input."""
    result, remaining = Erased(), _with_children(iter(ids))
    records = OperationRecord.objects
    erased = records.filter(key="") if keys else records.exclude(erased_at=None)
    while chunk := list(islice(remaining, erasure.BATCH)):
        finished = set(erasure.finished().filter(id__in=chunk).values_list("id", flat=True))
        if not dry_run:
            with transaction.atomic():
                if count := erasure.erase(erasure.finished(), finished, keys=keys):
                    summary = f"{count} operations, ids {chunk[0]} to {chunk[-1]}."
                    audit_trail.record_upkeep("operations_erased", actor, summary)
            finished = set(erased.filter(id__in=finished).values_list("id", flat=True))
        result.count += len(finished)
        result.still_open += [pk for pk in chunk if pk not in finished]
    return result


def copies_of(value: str, tenant: str | None) -> list[signals.Copies]:
    answers: Any = signals.value_sought.send(sender=None, value=value.strip(), tenant=tenant)
    return [copies for _, found in answers for copies in found or ()]


def erase_copies(copies: signals.Copies, actor: str, *, dry_run: bool = False) -> None:
    """Raises `Refused` while the copies are needed. Their operations keep their keys, naming nobody."""
    needed_by = erase_operations(copies.operations, actor, dry_run=dry_run, keys=False).still_open
    if needed_by:
        raise Refused(f"Operation {needed_by[0]} is open, or in an open case or proposal.")
    if not dry_run:
        with transaction.atomic():
            copies.erase()
            audit_trail.record_upkeep("copies_erased", actor, copies.what)


def find_user(username: str) -> Any:
    if (user := routing.user_named(username)) is None:
        raise Refused(f"There is no user {username!r}.")
    return user


def erase_user(user: Any, actor: str) -> str:
    """Shut the account, and put one pseudonym wherever its name stood. Returns the pseudonym."""
    name, pseudonym = user.get_username(), f"erased-{user.pk}"
    if name == pseudonym:
        return pseudonym
    if address := (getattr(user, user.get_email_field_name(), "") or "").strip():
        alerts = OperationRecord.objects.filter(id__in=Alert.objects.values("operation_id"), erased_at=None)
        erase_operations(with_value(alerts, address, "to"), actor, keys=False)
    with transaction.atomic():
        # First, because the triggers on history accept only a pseudonym that is on this record.
        summary = f"User {user.pk} is now {pseudonym}."
        audit_trail.record_upkeep("user_erased", actor, summary, target=pseudonym)
        AuditEntry.objects.filter(actor_pk=str(user.pk)).exclude(actor=pseudonym).update(actor=pseudonym)
        about_them = AuditEntry.objects.filter(target=name).exclude(action__regex=NOT_ABOUT_A_USER)
        about_them.update(target=pseudonym)
        for model, column in _name_columns():
            model.objects.filter(**{column: name}).update(**{column: pseudonym})
        for own in (Profile, Preference, Membership, Message):
            own.objects.filter(user=user).delete()
        if apps.is_installed("axes"):  # The standalone site's sign-ins, each with its IP address.
            for log in ("AccessAttempt", "AccessFailureLog", "AccessLog"):
                apps.get_model("axes", log).objects.filter(username__in={name, name.casefold()}).delete()
        Token.objects.filter(owner=user, revoked_at=None).update(revoked_at=clock.now())
        blank = {user.get_email_field_name(): "", "first_name": "", "last_name": ""}
        shut = {"is_active": False, "is_staff": False, "is_superuser": False, "last_login": None}
        columns = {column.name for column in user._meta.concrete_fields}
        for column, value in {**blank, **shut, user.USERNAME_FIELD: pseudonym}.items():
            if column in columns:
                setattr(user, column, value)
        user.set_unusable_password()
        user.save()
    return pseudonym


def _name_columns() -> Iterator[tuple[Any, str]]:
    for model in apps.get_app_config("reconcile").get_models():
        for column in model._meta.fields if model is not UpkeepEntry else ():
            if isinstance(column, CharField) and (column.name in NAME_COLUMNS or column.name.endswith("_by")):
                yield model, column.name
