"""Erasing one person: a customer's operations, or a user of the console."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from django.apps import apps
from django.contrib.auth import get_user_model
from django.db import transaction
from django.db.models import CharField, QuerySet

from reconcile.engine import clock
from reconcile.errors import InvalidInput, Refused
from reconcile.identity import checked_text, field_of
from reconcile.models import OperationRecord
from reconcile.models.access import AuditEntry, Profile
from reconcile.models.api import Token
from reconcile.models.cases import Membership
from reconcile.models.console import Preference
from reconcile.models.installation import UpkeepEntry
from reconcile.upkeep import erasure, journal

# In any of our tables, a text column of such a name, or one that ends in "_by", records a user by name.
NAME_COLUMNS = ("actor", "author", "approver_name", "proposer_name")


@dataclass
class Erased:
    count: int = 0
    still_open: list[int] = field(default_factory=list)


def with_key(among: QuerySet[OperationRecord], key: str) -> Iterator[int]:
    return iter(among.filter(key=checked_text(key, "key", required=True)).values_list("id", flat=True))


def with_value(among: QuerySet[OperationRecord], value: str, path: str = "") -> Iterator[int]:
    """Those whose key, or any whole value of whose input (or of the field at `path`), is this in any case."""
    wanted, last = value.strip().casefold(), 0
    if not wanted:
        raise InvalidInput("The value is empty.")
    rows = among.order_by("id").values_list("id", "key", "input")
    while chunk := list(rows.filter(id__gt=last)[:2000]):
        last = chunk[-1][0]
        for each, key, input in chunk:
            if _holds(field_of(input, path) if path else [key, input], wanted):
                yield each


def _holds(value: Any, wanted: str) -> bool:
    if isinstance(value, dict | list):
        return any(_holds(each, wanted) for each in (value.values() if isinstance(value, dict) else value))
    if value is None or isinstance(value, bool):
        return False
    return (value if isinstance(value, str) else json.dumps(value)).strip().casefold() == wanted


def erase_operations(ids: Iterator[int], actor: str, *, dry_run: bool = False) -> Erased:
    """Open work is left whole, because it cannot be settled without its input."""
    result = Erased()
    while chunk := list(islice(ids, erasure.BATCH)):
        finished = set(erasure.finished().filter(id__in=chunk).values_list("id", flat=True))
        if not dry_run:
            with transaction.atomic():
                if count := erasure.erase(erasure.finished(), finished, keys=True):
                    journal.write(
                        "operations_erased", actor, f"{count} operations, ids {chunk[0]} to {chunk[-1]}."
                    )
            finished = set(
                OperationRecord.objects.filter(id__in=finished, key="").values_list("id", flat=True)
            )
        result.count += len(finished)
        result.still_open += [each for each in chunk if each not in finished]
    return result


def find_user(username: str) -> Any:
    users: Any = get_user_model()
    user = users._default_manager.filter(**{users.USERNAME_FIELD: username}).first()
    if user is None:
        raise Refused(f"There is no user {username!r}.")
    return user


def erase_user(user: Any, actor: str) -> str:
    """Shut the account, and put one pseudonym wherever its name stood. Returns the pseudonym."""
    name, pseudonym = user.get_username(), f"erased-{user.pk}"
    if name == pseudonym:
        return pseudonym
    with transaction.atomic():
        # First, because the triggers on history accept only a pseudonym that is on this record.
        journal.write("user_erased", actor, f"User {user.pk} is now {pseudonym}.", target=pseudonym)
        AuditEntry.objects.filter(actor_pk=str(user.pk)).exclude(actor=pseudonym).update(actor=pseudonym)
        AuditEntry.objects.filter(target=name).update(target=pseudonym)
        for model, column in _name_columns():
            model.objects.filter(**{column: name}).update(**{column: pseudonym})
        for own in (Profile, Preference, Membership):
            own.objects.filter(user=user).delete()
        Token.objects.filter(owner=user, revoked_at=None).update(revoked_at=clock.now())
        blank = {user.get_email_field_name(): "", "first_name": "", "last_name": ""}
        shut = {"is_active": False, "is_staff": False, "is_superuser": False, "last_login": None}
        columns = {each.name for each in user._meta.concrete_fields}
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
