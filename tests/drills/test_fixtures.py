import inspect
import re
import subprocess
import sys

import pytest
from django.conf import settings

from operations.refund.models import Refund
from reconcile import DefinitionError, Done, Unknown
from reconcile.access import roles
from reconcile.errors import Refused
from reconcile.review.coverage import Finding
from reconcile.testing import Sample, drills
from reconcile.testing.factories import CaseFactory, OperationFactory, UserFactory
from tests.drills import planted
from tests.manual import examples

pytest_plugins = ["reconcile.testing.plugin"]

EXAMPLES = "\n".join([*examples("drills.md"), *examples("testing.md")])


@pytest.mark.parametrize("name", re.findall(r"def (test_\w+)", EXAMPLES))
def test_the_manuals_examples_pass(name, request, new_account):
    found = {"POST_URL": new_account().url}
    exec(EXAMPLES, found)
    assert found["pytest_plugins"] == pytest_plugins
    found[name](*map(request.getfixturevalue, inspect.signature(found[name]).parameters))


def test_run_to_rest_takes_retries_and_lookups_and_leaves_other_work_be(run_to_rest, reconcile_sandbox):
    account = reconcile_sandbox.account("at-rest")
    notice = planted.declare("notice", account.url, backoff=600, lookup_after=[3000])
    account.script("rate_limit", retry_after="900")
    account.script("drop_reply")
    other, record = notice.start("other"), notice.start("ours")
    assert run_to_rest(record).status == "done"
    assert [each["method"] for each in account.requests()] == ["POST", "POST", "GET"]
    assert (len(account.effects()), other.states()) == (1, {"post": "ready"})


@pytest.mark.parametrize(
    ("status", "raised"),
    [
        ("failed", pytest.fail.Exception),
        ("not_applicable", pytest.skip.Exception),
        ("unverified", pytest.skip.Exception),
    ],
)
def test_the_drill_fixture_never_passes_what_did_not_pass(drill, monkeypatch, status, raised):
    result = drills.Result("notice", 1, "", "JOB-T2", [Finding("post", status, "The evidence.")])
    monkeypatch.setattr(drills, "run", lambda *_: drills.Report("SQLite", [result]))
    with pytest.raises(raised, match="post: The evidence"):
        drill("notice")
    assert drill("notice", check=False).results == [result]


def test_a_factorys_reply_goes_through_markers_local_stages_and_hooks(db):
    record = OperationFactory(operation="refund", replies={"pay": Unknown("It timed out.")})
    assert record.states() == {"hold": "done", "pay": "unknown", "post": "waiting", "notify": "waiting"}
    assert record.stages.get(name="pay").attempts.count() == 1
    assert Refund.objects.get().status == "held"
    case = CaseFactory(operation="refund", stage="notify")
    assert (case.stage_name, case.reason) == ("notify", "rejected")
    assert Refund.objects.get(operation_id=case.operation_id).status == "settled"


def test_a_factorys_refusal_of_money_has_its_case_with_no_lookup(db):
    case = CaseFactory(operation="refund")
    assert (case.stage_name, case.reason, case.stage.due_at) == ("pay", "rejected", None)


def test_a_factory_uses_a_samples_tenant_and_can_run_to_rest(db, new_account):
    account = new_account()
    notice = planted.declare("notice", account.url, samples=[Sample({"n": 1}, tenant="acme")])
    records = OperationFactory.create_batch(2, operation=notice, at_rest=True)
    assert [(each.tenant, each.status) for each in records] == [("acme", "done")] * 2
    assert len(account.effects()) == 2


def test_a_factory_refuses_a_state_that_the_engine_cannot_reach(db):
    with pytest.raises(Refused, match="'notify' is not ready"):
        OperationFactory(operation="refund", replies={"notify": Done()})
    with pytest.raises(DefinitionError, match="no stage 'payy'"):
        OperationFactory(operation="refund", replies={"payy": Done()})
    with pytest.raises(Refused, match="needs no person"):
        CaseFactory(operation="campaign", reply=Done())
    with pytest.raises(Refused, match="no build"):
        OperationFactory.build(operation="refund")


def test_a_made_user_has_the_roles_asked_for(db):
    assert list(roles.roles_of(UserFactory(roles=["approver"]))) == ["approver"]
    assert UserFactory(username="desk").get_username() == "desk"


def test_the_sandbox_imports_without_django_pytest_or_factory_boy():
    code = "import sys, reconcile.testing.sandbox; print(*{'django', 'pytest', 'factory'} & set(sys.modules))"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, cwd=settings.ROOT)
    assert (done.returncode, done.stdout.strip()) == (0, "")
