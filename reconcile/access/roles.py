"""Who has which role, and changing a user's roles, tenants and preferences."""

import zoneinfo
from collections.abc import Iterable, Iterator
from typing import Any

from django.contrib.auth import get_user_model
from django.contrib.auth.models import Group, Permission
from django.db import transaction
from django.dispatch import Signal
from django.utils.translation import check_for_language
from django.utils.translation import gettext as _

from reconcile.access import audit_trail, groups, permissions
from reconcile.access.groups import ROLES
from reconcile.access.permissions import User
from reconcile.access.refusals import Refusal
from reconcile.core.identity import checked_text
from reconcile.errors import Refused
from reconcile.models.access import Profile

access_changed = Signal()  # With `user`. Cases may now have an owner, or have lost theirs.


def _holders(permission: str) -> list[User]:
    held = Permission.objects.filter(content_type__app_label="reconcile", codename=permission)
    return _active(groups__in=Group.objects.filter(permissions__in=held)) + _active(user_permissions__in=held)


def _active(**condition: Any) -> list[User]:
    """It takes one condition, because several joined by OR would read all of a host's customers."""
    model, wanted = get_user_model(), next(iter(condition)).partition("__")[0]
    if not any(field.name == wanted for field in model._meta.get_fields()):
        return []
    found = model._default_manager.filter(**condition).order_by(model.USERNAME_FIELD)
    return [user for user in found if user.is_active]


def people(permission: str = "triage") -> list[User]:
    """The active users who hold the permission in the database, by name."""
    return sorted({*_holders(permission), *_active(is_superuser=True)}, key=permissions.name_of)


def in_order_of_duty() -> Iterator[User]:
    """Who should get a case that nobody is on call for."""
    yield from _holders("assign")
    yield from _holders("triage")
    yield from _active(is_superuser=True)


def groups_of(user: User) -> set[str]:
    return set(user.groups.values_list("name", flat=True)) if hasattr(user, "groups") else set()


def roles_of(user: User) -> list[str]:
    names = groups_of(user)
    return [role for role, group in groups.of_roles().items() if group.name in names]


def give(user: User, *roles: str) -> User:
    """For set-up scripts: it checks no permission and writes no audit entry."""
    user.groups.add(*_groups(roles))
    _changed(user)
    return user


def _groups(roles: Iterable[str]) -> list[Group]:
    wanted = set(roles)
    if unknown := wanted - ROLES.keys():
        raise Refused(_("There is no role called %(name)s.") % {"name": min(unknown)})
    if not wanted <= groups.of_roles().keys():
        groups.create()
    return [group for role, group in groups.of_roles().items() if role in wanted]


def _changed(user: User) -> None:
    for cached in ("_perm_cache", "_user_perm_cache", "_group_perm_cache", "_reconcile_profile"):
        if hasattr(user, cached):
            delattr(user, cached)
    access_changed.send(None, user=user)


def why_not_administer(by: User) -> Refusal:
    return permissions.why_not_in(by, "administer", None)


@transaction.atomic
def set_roles(by: User, user: User, roles: Iterable[str]) -> None:
    permissions.require(why_not_administer(by))
    wanted, before = _groups(roles), roles_of(user)
    user.groups.remove(*groups.of_roles().values())
    user.groups.add(*wanted)
    _changed(user)
    audit_trail.record(by, "set_roles", target=permissions.name_of(user), before=before, after=roles_of(user))


@transaction.atomic
def set_tenants(by: User, user: User, tenants: Iterable[str] | None) -> None:
    """None lifts the limit."""
    permissions.require(why_not_administer(by))
    if isinstance(tenants, str):
        tenants = [tenants]
    limit = None if tenants is None else sorted({checked_text(name, "tenant") for name in tenants})
    if limit == Profile.objects.filter(user_id=user.pk).values_list("tenants", flat=True).first():
        return
    Profile.objects.update_or_create(user_id=user.pk, defaults={"tenants": limit})
    _changed(user)
    audit_trail.record(by, "set_tenants", target=permissions.name_of(user), tenants=limit)


@transaction.atomic
def set_active(by: User, user: User, active: bool) -> None:
    permissions.require(why_not_administer(by))
    if by.pk == user.pk and not active:
        raise Refused(_("You cannot deactivate yourself."))
    user.is_active = active
    user.save(update_fields=["is_active"])
    _changed(user)
    audit_trail.record(by, "activate" if active else "deactivate", target=permissions.name_of(user))


def set_preferences(user: User, *, time_zone: str | None = None, language: str | None = None) -> None:
    """None keeps a preference, and "" goes back to the site's."""
    if time_zone and time_zone not in zoneinfo.available_timezones():
        raise Refused(_("That is not the name of a time zone. Use one such as Europe/Berlin."))
    if language and (len(language) > 16 or not check_for_language(language)):
        raise Refused(_("That is not a language that this site has."))
    given = {"time_zone": time_zone, "language": language}
    chosen = {name: value for name, value in given.items() if value is not None}
    user._reconcile_profile = Profile.objects.update_or_create(user_id=user.pk, defaults=chosen)[0]
