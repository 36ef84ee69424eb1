"""A host may have groups of its own with the names of our roles."""

from io import StringIO

import pytest
from django.contrib.auth.models import Group, Permission, User
from django.core.management import call_command
from django.db import connection
from django.db.migrations.executor import MigrationExecutor

from reconcile.access import groups, permissions, roles
from tests.cases.conftest import fresh, person
from tests.compatibility import dumps
from tests.compatibility.release import RECORDED

OURS = Permission.objects.filter(content_type__app_label="reconcile")
THEIRS = Permission.objects.filter(codename="view_user")


def after_migrating():
    said = StringIO()
    groups.create(verbosity=1, stdout=said)
    return said.getvalue()


def member_of(group):
    user = person(f"member of {group.name}")
    user.groups.add(group)
    return user


def has_rights(user):
    return permissions.can(fresh(user), "view")


@pytest.fixture(params=["with permissions", "empty"])
def hosts_groups(request, db):
    """Made before Reconcile was installed."""
    Group.objects.all().delete()
    made = {role: Group.objects.create(name=role) for role in groups.ROLES}
    for group in made.values():
        group.permissions.set([] if request.param == "empty" else THEIRS.all())
    assert after_migrating() == after_migrating() == ""
    return made


def test_where_the_names_are_free_each_group_has_its_roles_name(db):
    assert {role: group.name for role, group in groups.of_roles().items()} == {r: r for r in groups.ROLES}


def test_a_hosts_own_groups_get_no_rights_and_are_no_roles(hosts_groups):
    for role, group in hosts_groups.items():
        member = member_of(group)
        assert (has_rights(member), roles.roles_of(member)) == (False, [])
        ours = groups.of_roles()[role]
        assert ours.name == f"reconcile-{role}"
        assert set(ours.permissions.values_list("codename", flat=True)) == set(groups.ROLES[role])
    assert Group.objects.count() == 2 * len(groups.ROLES)


def test_giving_and_taking_roles_leaves_the_hosts_groups_alone(hosts_groups):
    member_of(hosts_groups["administrator"])
    call_command("reconcile", "first-user", stdout=StringIO())
    admin, user = User.objects.get(username="admin"), member_of(hosts_groups["operator"])
    assert roles.groups_of(admin) == {"reconcile-administrator", "reconcile-on-call"}
    roles.set_roles(admin, user, ["approver"])
    assert (roles.roles_of(user), roles.groups_of(user)) == (["approver"], {"operator", "reconcile-approver"})
    roles.set_roles(admin, user, [])
    assert (roles.groups_of(user), has_rights(user)) == ({"operator"}, False)


def test_a_host_that_wants_the_name_later_renames_our_group(db):
    operator = person("ours", "operator")
    Group.objects.filter(name="operator").update(name="reconcile-operator")
    member = member_of(Group.objects.create(name="operator"))
    after_migrating()
    assert (roles.roles_of(operator), has_rights(operator)) == (["operator"], True)
    assert (roles.roles_of(member), has_rights(member)) == ([], False)


def test_a_group_made_in_place_of_ours_gets_no_rights(db):
    Group.objects.filter(name="operator").delete()
    member = member_of(Group.objects.create(name="operator"))
    assert has_rights(person("ours", "operator"))
    after_migrating()
    assert not has_rights(member)


def test_migrating_says_when_a_roles_group_may_be_the_hosts_too_and_its_advice_works(db):
    shared = Group.objects.get(name="operator")
    shared.permissions.add(*THEIRS.all())
    member = member_of(shared)
    assert 'The group "operator" has one of' in after_migrating()
    assert has_rights(member)
    shared.permissions.remove(*OURS.all())
    assert after_migrating() == ""
    assert (has_rights(member), groups.of_roles()["operator"].name) == (False, "reconcile-operator")


def test_migrating_again_keeps_a_hosts_changes_to_a_role(db):
    group = Group.objects.get(name="operator")
    group.permissions.remove(OURS.get(codename="cancel"))
    after_migrating()
    assert group.permissions.count() == len(groups.ROLES["operator"]) - 1


def test_an_installation_of_the_release_keeps_its_groups(django_db_setup, django_db_blocker, tmp_path):
    def memberships():
        return set(Group.objects.values_list("id", "name", "permissions", "user"))

    with django_db_blocker.unblock(), dumps.empty_database(tmp_path):
        released = [("auth", "0012_alter_user_first_name_max_length"), ("operations", "0001_initial")]
        MigrationExecutor(connection).migrate([*released, ("reconcile", "0001_initial")])
        dumps.load((RECORDED / f"{connection.vendor}.sql").read_text(encoding="utf-8"))
        before = memberships()
        call_command("migrate", verbosity=0)
        view_logs = OURS.get(codename="view_logs").id
        repairers = [row for row in before if row[1] in ("operator", "approver", "on-call")]
        assert memberships() == before | {(id, name, view_logs, user) for id, name, _, user in repairers}
        for role in ("operator", "approver", "on-call"):
            user = User.objects.get(username=role)
            assert (roles.roles_of(user), has_rights(user)) == ([role], True)
