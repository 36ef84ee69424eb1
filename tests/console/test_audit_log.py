"""The audit log is complete under every filter."""

import csv
import io

import pytest

from reconcile.access import audit_trail, sign_ins
from reconcile.cases import controls, incidents
from reconcile.models.access import AuditEntry
from reconcile.proposals import approvals
from reconcile.statements import service
from reconcile.statements.finder import Scope
from tests.console.reading import text_at, told
from tests.console.scene import statement_of


def entries(client, **filters):
    content = client.get("/ops/audit/csv/", filters).getvalue().decode("utf-8-sig")
    return {row["action"]: row["details"] for row in csv.DictReader(io.StringIO(content))}


@pytest.mark.both
def test_the_filters_by_operation_and_tenant_find_bulk_and_incident_actions(world, client_of, configure):
    configure(CONSOLE={"EXPORT_RATE": "100/m"})
    operator, approver = world.users["operator"], world.users["approver"]
    [ours], [theirs] = world.exhausted(["a"], "acme"), world.exhausted(["b"], "globex")
    other = world.unknown_payout(tenant="initech")
    incidents.acknowledge(operator, world.case_of(ours).incident)
    approvals.reject(approver, world.proposed(ours, theirs), "Not yet.")
    controls.pause(operator, "provider", "mailer")
    statement = service.receive(
        operator, "s.csv", [statement_of(other.stages.get().reference)], Scope("bank")
    )
    approvals.approve(approver, service.apply(operator, statement, statement.digest))

    reader, limited, shared = (
        client_of("read-only"),
        client_of("outsider"),
        {"acknowledge", "propose", "reject"},
    )
    assert entries(reader, operation=ours.id).keys() == shared | {"pause"}
    assert entries(reader, operation=other.id).keys() == {"statement.apply"}
    assert entries(reader, tenant="acme").keys() == shared
    assert entries(reader, tenant="acme")["acknowledge"] == '{"count": 2}'
    assert "Count: 2" in text_at(reader, "audit/")
    for filters in ({"tenant": "globex"}, {"operation": theirs.id}):
        assert entries(limited, **filters) == dict.fromkeys(shared, "{}")
    assert "Acknowledged Incident" in text_at(limited, "audit/") and "Count" not in text_at(
        limited, "audit/?actor=operator"
    )
    assert entries(limited, tenant="acme") == entries(limited, operation=ours.id) == {}


def test_sign_ins_and_lockouts_are_recorded_and_a_name_that_is_nobodys_is_not(client, admin_user, configure):
    configure(CONSOLE={"SIGN_IN_RATE": "2/h"})
    client.post("/ops/sign-in/", {"username": "admin", "password": "password"})
    client.post("/ops/sign-out/")
    for name in ["admin", "my password"] * 4:
        client.post("/ops/sign-in/", {"username": name, "password": "wrong"})
    recorded = AuditEntry.objects.order_by("id").values_list("actor", "action")
    assert list(recorded) == [("admin", action) for action in ("sign_in", "sign_out", "locked_out")]
    audit_trail.record("someone", "unlock_user", target="admin")
    sign_ins.locked_out(admin_user, 900)
    assert recorded.filter(action="locked_out").count() == 2


def test_deleting_a_statement_needs_a_reason_which_the_log_gives(world, client_of):
    statement = service.receive(world.users["operator"], "s.csv", [statement_of("x")], Scope("bank"))
    client, path = client_of("operator"), f"statements/{statement.id}/"
    assert told(client, f"{path}delete/") == "Say why the statement is no longer wanted."
    assert "deleted for good" in text_at(client, path)
    assert told(client, f"{path}delete/", reason="Wrong month.") == "The statement was deleted."
    assert "Reason: Wrong month." in text_at(client, "audit/")
    assert "Wrong" not in str(AuditEntry.objects.get(action="statement.delete").details)
