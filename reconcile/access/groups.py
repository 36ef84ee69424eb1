"""The Django group behind each role. Ask `of_roles`, because a host's own group may have a role's name."""

import sys
from typing import Any

from django.apps import apps
from django.contrib.auth.management import create_permissions
from django.contrib.auth.models import Group, Permission
from django.db import DEFAULT_DB_ALIAS, router, transaction
from django.db.models import Q, QuerySet

_OPERATOR = ("view", "note", "look_up", "pause", "resume", "cancel", "triage", "propose", "view_logs")
ROLES = {
    "operator": _OPERATOR,
    "on-call": (*_OPERATOR, "assign", "hand_over", "reveal"),
    "approver": ("view", "note", "look_up", "pause", "approve", "view_logs"),
    "read-only": ("view",),
    "administrator": ("view", "hand_over", "administer"),
}
PREFIX = "reconcile-"

# An earlier release gave a role to the host's group of its name, and a host may take ours for its own.
_SHARED = (
    'The group "{role}" has one of Reconcile\'s roles, and other permissions too. If that is meant, '
    'rename it to "{prefix}{role}". If not, take Reconcile\'s permissions from it and migrate again.\n'
)


def _our_permissions(using: str) -> QuerySet[Permission]:
    ours = Q(content_type__app_label="reconcile", content_type__model="profile")
    return Permission.objects.using(using).filter(ours)


def of_roles(using: str = DEFAULT_DB_ALIAS) -> dict[str, Group]:
    """The group named with `PREFIX`, or else the one of the role's own name if it has our permissions."""
    prefixed = Q(name__in=[PREFIX + role for role in ROLES])
    plain = Q(name__in=ROLES, permissions__in=_our_permissions(using))
    named = {group.name: group for group in Group.objects.using(using).filter(prefixed | plain)}
    return {role: group for role in ROLES if (group := named.get(PREFIX + role) or named.get(role))}


def create(using: str = DEFAULT_DB_ALIAS, **signal: Any) -> None:
    """Run after `migrate`. A role's group that has any of our permissions is the host's to adjust."""
    try:
        signal.get("apps", apps).get_model("auth", "Permission")
    except LookupError:
        return  # Only some apps were migrated.
    if not router.allow_migrate_model(using, Group):
        return
    # Django's own receiver comes after this one if "reconcile" is listed before it.
    create_permissions(apps.get_app_config("reconcile"), 0, using=using, apps=signal.get("apps", apps))
    if not (ours := list(_our_permissions(using))):
        return
    with transaction.atomic(using):  # A group left without its permissions would pass for the host's.
        existing = of_roles(using)
        for role, codenames in ROLES.items():
            group = existing.get(role) or _new_group(role, using)
            held = set(group.permissions.all())
            if held.isdisjoint(ours):
                group.permissions.add(*(allowed for allowed in ours if allowed.codename in codenames))
            elif group.name == role and held.difference(ours) and signal.get("verbosity"):
                (signal.get("stdout") or sys.stdout).write(_SHARED.format(role=role, prefix=PREFIX))


def _new_group(role: str, using: str) -> Group:
    group, is_new = Group.objects.using(using).get_or_create(name=role)
    return group if is_new else Group.objects.using(using).get_or_create(name=PREFIX + role)[0]
