"""Roles are Django groups, made on migrate. Also each user's tenant limit and preferences."""

import zoneinfo
from collections.abc import Iterable, Iterator
from typing import Any

from django.apps import apps
from django.contrib.auth import get_user_model
from django.contrib.auth.management import create_permissions
from django.contrib.auth.models import Group, Permission
from django.db import router, transaction
from django.dispatch import Signal
from django.utils.translation import check_for_language
from django.utils.translation import gettext as _

from reconcile.access import audit_trail, permissions
from reconcile.access.permissions import User
from reconcile.core.identity import checked_text
from reconcile.errors import Refused
from reconcile.models.access import Profile

_OPERATOR = ("view", "note", "look_up", "pause", "resume", "cancel", "triage", "propose")
ROLES = {
    "operator": _OPERATOR,
    "on-call": (*_OPERATOR, "assign", "hand_over"),
    "approver": ("view", "note", "look_up", "pause", "approve"),
    "read-only": ("view",),
    "administrator": ("view", "hand_over", "administer"),
}

access_changed = Signal()  # With `user`. Cases may now have an owner, or have lost theirs.


def create_groups(using: str, **signal: Any) -> None:
    """A group that has any of our permissions is the host's to adjust, so is left alone."""
    try:
        signal.get("apps", apps).get_model("auth", "Permission")
    except LookupError:
        return  # Only some apps were migrated.
    if not router.allow_migrate_model(using, Group):
        return
    # Django's own receiver comes after this one if "reconcile" is listed before it.
    create_permissions(apps.get_app_config("reconcile"), 0, using=using, apps=signal.get("apps", apps))
    ours = {"content_type__app_label": "reconcile", "content_type__model": "profile"}
    known = {each.codename: each for each in Permission.objects.using(using).filter(**ours)}
    for name, codenames in ROLES.items() if known else ():
        group = Group.objects.using(using).get_or_create(name=name)[0]
        if not group.permissions.filter(**ours).exists():
            group.permissions.add(*(known[each] for each in codenames))


def _holders(permission: str) -> list[User]:
    held = Permission.objects.filter(content_type__app_label="reconcile", codename=permission)
    return _active(groups__in=Group.objects.filter(permissions__in=held)) + _active(user_permissions__in=held)


def _active(**condition: Any) -> list[User]:
    """One condition at a time: joined by OR, they would read a host's whole table of customers."""
    model, wanted = get_user_model(), next(iter(condition)).partition("__")[0]
    if not any(each.name == wanted for each in model._meta.get_fields()):
        return []
    found = model._default_manager.filter(**condition).order_by(model.USERNAME_FIELD)
    return [each for each in found if each.is_active]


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
    groups = groups_of(user)
    return [role for role in ROLES if role in groups]


def give(user: User, *roles: str) -> User:
    """With no check and no audit entry: for set-up scripts."""
    user.groups.add(*_groups(roles))
    _changed(user)
    return user


def _groups(roles: Iterable[str]) -> list[Group]:
    wanted = set(roles)
    if unknown := wanted - ROLES.keys():
        raise Refused(_("There is no role called %(name)s.") % {"name": min(unknown)})
    if Group.objects.filter(name__in=wanted).count() < len(wanted):
        create_groups("default")
    return list(Group.objects.filter(name__in=wanted))


def _changed(user: User) -> None:
    for cached in ("_perm_cache", "_user_perm_cache", "_group_perm_cache", "_reconcile_profile"):
        if hasattr(user, cached):
            delattr(user, cached)
    access_changed.send(None, user=user)


def why_not_administer(by: User) -> str:
    return permissions.why_not_in(by, "administer", None)


@transaction.atomic
def set_roles(by: User, user: User, roles: Iterable[str]) -> None:
    permissions.require(why_not_administer(by))
    groups, before = _groups(roles), roles_of(user)
    user.groups.remove(*Group.objects.filter(name__in=ROLES))
    user.groups.add(*groups)
    _changed(user)
    audit_trail.record(by, "set_roles", target=permissions.name_of(user), before=before, after=roles_of(user))


@transaction.atomic
def set_tenants(by: User, user: User, tenants: Iterable[str] | None) -> None:
    """None lifts the limit."""
    permissions.require(why_not_administer(by))
    if isinstance(tenants, str):
        tenants = [tenants]
    limit = None if tenants is None else sorted({checked_text(each, "tenant") for each in tenants})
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
