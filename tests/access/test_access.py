import os
import subprocess
import sys
from datetime import timedelta
from pathlib import Path

import pytest
from django.conf import settings
from django.contrib.auth.models import AnonymousUser
from django.db import DatabaseError, transaction

from reconcile.access import permissions, roles
from reconcile.access.permissions import Forbidden
from reconcile.cases import controls, incidents, notes, teams, triage
from reconcile.db import clock as time
from reconcile.errors import Refused
from reconcile.models import Attempt, Evidence, OperationRecord, Stage
from reconcile.models.access import AuditEntry
from reconcile.models.cases import Case, Incident, Note
from reconcile.models.proposals import Item, Proposal
from reconcile.proposals import approvals, closing, proposing
from tests.cases.conftest import case_of, fresh, person
from tests.support import stage_of

WORKERS = {"operator", "on-call"}


def every_action(work, staff, approved):
    """For each: who may, its twin, and the action, with the arguments after the user."""
    record, case, stage = work.record, case_of(work.record), stage_of(work.record)
    draft = proposing.open_for(record).get()
    pending, running = proposing.propose(staff.operator, work.stages[1:2]), approved(work.stages[2:3])
    tomorrow = time.now() + timedelta(days=1)
    controls.pause(staff.operator, "provider", "notice")
    return {
        "note": ({*WORKERS, "approver"}, (notes.why_not_add, record), (notes.add, record, "Hello")),
        "look_up": (
            {*WORKERS, "approver"},
            (controls.why_not_look_up, stage),
            (controls.look_up_now, [stage]),
        ),
        "pause": (
            {*WORKERS, "approver"},
            (controls.why_not_pause, "record", record),
            (controls.pause, "record", record),
        ),
        "resume": (
            WORKERS,
            (controls.why_not_resume, "provider", "notice"),
            (controls.resume, "provider", "notice"),
        ),
        "cancel": (WORKERS, (controls.why_not_cancel, record), (controls.cancel, record)),
        "assign": (
            {"on-call"},
            (triage.why_not_assign, case, staff.operator),
            (triage.assign, case, staff.operator),
        ),
        "acknowledge": (
            WORKERS,
            (incidents.why_not_acknowledge, case.incident),
            (incidents.acknowledge, case.incident),
        ),
        "snooze": (WORKERS, (triage.why_not_snooze, case), (triage.snooze, case, tomorrow)),
        "close": (WORKERS, (triage.why_not_close, case), (closing.close_cases, case, "Fine")),
        "propose": (WORKERS, (proposing.why_not_propose, stage), (proposing.propose, [stage])),
        "propose (submit)": (WORKERS, (proposing.why_not_submit, draft), (proposing.submit, draft)),
        "revoke": (WORKERS, (approvals.why_not_revoke, draft), (approvals.revoke, draft)),
        "shrink": (
            {"approver"},
            (proposing.why_not_shrink, pending),
            (proposing.shrink, pending, work.stages[1:2]),
        ),
        "approve": ({"approver"}, (approvals.why_not_approve, pending), (approvals.approve, pending)),
        "reject": ({"approver"}, (approvals.why_not_reject, pending), (approvals.reject, pending)),
        "stop": ({*WORKERS, "approver"}, (approvals.why_not_stop, running), (approvals.stop, running)),
        "hand_over": (
            {"on-call", "administrator"},
            (teams.why_not_hand_over, "operations", staff.operator),
            (teams.hand_over, "operations", staff.operator),
        ),
        "create_team": ({"on-call", "administrator"}, (teams.why_not_manage,), (teams.create, "billing")),
        "set_roles": ({"administrator"}, (roles.why_not_administer,), (roles.set_roles, staff.reader, [])),
    }


def test_each_action_is_for_its_roles_and_tenants_alone_says_why_and_is_audited(lost, staff, approved):
    users = {role: person(f"some-{role}", role) for role in roles.ROLES}
    outsider = person("outsider", *roles.ROLES)
    roles.set_tenants(staff.admin, outsider, ["other"])
    users |= {
        "outsider": outsider,
        "inactive": person("gone", *roles.ROLES, is_active=False),
        "signed out": AnonymousUser(),
    }
    for action, (allowed, (why_not, *about), (do, *arguments)) in every_action(
        lost(3), staff, approved
    ).items():
        for role, user in users.items():
            with transaction.atomic():
                why, before = why_not(user, *about), AuditEntry.objects.latest("id")
                assert (bool(why), why.forbidden) == (role not in allowed,) * 2, (action, role, why)
                if why:
                    with pytest.raises(Forbidden):
                        do(user, *arguments)
                    assert AuditEntry.objects.latest("id") == before
                else:
                    do(user, *arguments)
                    entry = AuditEntry.objects.get(id__gt=before.id)
                    assert (entry.actor, entry.action) == (user.username, action.split()[0])
                transaction.set_rollback(True)


def test_a_tenant_limit_scopes_every_table(lost, staff):
    work = lost(4, tenants=["acme", "globex"])
    for record in work.records:
        notes.add(staff.on_call, record, "Seen.")
    both = proposing.propose(staff.on_call, work.stages[:2])
    roles.set_tenants(staff.admin, staff.approver, ["acme"])
    for model in (OperationRecord, Stage, Attempt, Case, Item, Note):
        assert permissions.scope(staff.approver, model.objects.all()).count() * 2 == model.objects.count() > 0
    evidence = Evidence.objects.all()  # How many lookups each stage has had depends on timing.
    assert (
        set(permissions.scope(staff.approver, evidence))
        == set(evidence.filter(stage__tenant="acme"))
        != set()
    )
    assert (
        permissions.scope(staff.approver, Proposal.objects.filter(state__in=["draft", "pending"]))
        .get()
        .tenant
        == "acme"
    )
    assert set(
        permissions.scope(staff.approver, AuditEntry.objects.all()).values_list("tenant", flat=True)
    ) == {"acme"}
    assert approvals.why_not_approve(staff.approver, both).code == "other_tenant"
    roles.set_tenants(staff.admin, staff.approver, ["acme", "globex"])
    assert list(approvals.inbox(staff.approver)) == [both]
    roles.set_tenants(staff.admin, staff.approver, [])
    for user in (staff.approver, person("customer")):
        assert not any(permissions.scope(user, model.objects.all()) for model in (Case, Incident, Proposal))


def test_tenant_access_that_stays_as_it_was_is_not_audited_as_changed(staff):
    for tenants in (None, ["acme", "globex"], ["globex", "acme"], []):
        roles.set_tenants(staff.admin, staff.approver, tenants)
    assert AuditEntry.objects.filter(action="set_tenants").count() == 2


@pytest.mark.parametrize("change", [{"action": "other"}, {"actor": "someone else"}, {"tenant": "x"}, None])
def test_the_database_keeps_the_audit_trail_append_only(change, staff):
    controls.pause(staff.operator, "provider", "mailer")
    with pytest.raises(DatabaseError, match="audit trail cannot"), transaction.atomic():
        AuditEntry.objects.update(**change) if change else AuditEntry.objects.all().delete()


@pytest.mark.parametrize("scope", ["provider", "operation", "record"])
def test_paused_work_waits_and_goes_when_resumed(scope, notice, staff, clock):
    operation, account = notice()
    record = operation.start("k")
    target = record.id if scope == "record" else "notice"
    controls.pause(staff.approver, scope, target, "Checking.")
    clock.settle(within=10)
    assert account.effects() == []
    controls.resume(staff.operator, scope, target)
    clock.settle()
    assert len(account.effects()) == 1


@pytest.mark.parametrize(
    ("scope", "target"), [("restore", ""), ("record", "x"), ("record", "9" * 30), ("provider", "")]
)
def test_a_pause_that_is_not_a_persons_or_names_nothing_is_refused(scope, target, staff):
    with pytest.raises(Refused):
        controls.resume(staff.operator, scope, target)


def test_preferences_are_checked_and_kept(staff):
    roles.set_preferences(staff.reader, time_zone="Asia/Shanghai", language="zh-hans")
    for wrong in ({"time_zone": "../etc"}, {"language": "nonesuch"}):
        with pytest.raises(Refused):
            roles.set_preferences(staff.reader, **wrong)
    profile = permissions.profile_of(fresh(staff.reader))
    assert (profile.time_zone, profile.language, profile.tenants) == ("Asia/Shanghai", "zh-hans", None)


def test_it_all_works_with_a_user_model_that_has_a_uuid_key_and_no_username(tmp_path):
    env = {**os.environ, "PYTHONPATH": str(settings.ROOT)}
    env.pop("DJANGO_SETTINGS_MODULE", None)
    script = Path(__file__).with_name("uuid_host") / "run.py"
    done = subprocess.run([sys.executable, script, tmp_path], env=env, capture_output=True, text=True)
    assert done.stdout.split() == ["operator@example.com", "approver@example.com", "done"], done.stderr
