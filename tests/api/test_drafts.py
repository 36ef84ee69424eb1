from datetime import timedelta

import pytest
from django.apps import apps
from django.utils import timezone

from reconcile import Absent, Accepted, Done, Operation, Provider
from reconcile.access import permissions
from reconcile.core.states import Source
from reconcile.engine import evidence, redo
from reconcile.models.access import AuditEntry
from reconcile.models.proposals import Proposal
from reconcile.proposals import proposing
from tests.api.conftest import Caller, problem
from tests.cases.conftest import person
from tests.support import stage_of


@pytest.fixture
def owner(db):
    return person("dana", "operator", "approver")


@pytest.fixture
def agent(owner):
    return Caller(["read", "draft"], owner=owner)


@pytest.fixture
def record(clock):
    """The file is there, two stages are missing, and nothing shows whether the notice arrived."""
    operation, ran = Operation("report"), []

    def declare(name, found, **options):
        operation.stage(lambda call: ran.append(name) or Done(), name=name, **options).lookup(
            lambda call: found
        )

    declare("file", Done())
    declare("completion", Absent(), after="file")
    declare("download", Absent(), after="completion")
    declare("notify", Accepted(), after="file", provider=Provider("post", dedupes_for=None))
    record = operation.adopt("E-42", tenant="acme", started_at=timezone.now() - timedelta(days=2))
    clock.settle(within=60)
    record.ran = ran
    return record


def draft(caller, record, *stages, reason="Both are missing."):
    return caller.post(f"/operations/{record.id}/draft", stages=stages, reason=reason)


def rows(*left_out):
    models = apps.get_app_config("reconcile").get_models()
    kept = [model for model in models if model._meta.managed and model.__name__ not in ("Token", *left_out)]
    return {model.__name__: list(model.objects.order_by("pk").values()) for model in kept}


def test_a_draft_changes_no_record_and_sends_nothing_even_where_no_approver_is_needed(
    record, agent, owner, clock, configure
):
    configure(ENVIRONMENT="test")
    before = rows("Proposal", "Item", "AuditEntry")
    drafted = draft(agent, record, "completion", "download").json()
    assert rows("Proposal", "Item", "AuditEntry") == before
    clock.settle(within=60)
    found = proposing.open_for(record).get()
    assert (found.id, found.state, found.proposer, record.ran) == (drafted["id"], "draft", None, [])
    entry = AuditEntry.objects.get(action="draft")
    assert (entry.actor, entry.target, entry.proposal_id) == ("dana", str(agent.token), found.id)

    submitted = proposing.submit(owner, found, digest=proposing.digest_of(found))
    clock.settle(within=60)
    assert (submitted.proposer_name, record.ran) == ("dana", ["completion", "download"])


def test_a_repeat_gives_the_same_draft_and_any_change_a_new_one(record, agent):
    first = draft(agent, record, "completion", "download").json()
    assert draft(agent, record, "download", "completion", "download").json() == first
    reworded = draft(agent, record, "completion", "download", reason="Other words.").json()
    smaller = draft(agent, record, "completion", reason="Other words.").json()
    assert len({first["id"], reworded["id"], smaller["id"]}) == 3
    assert list(Proposal.objects.exclude(state="void").values_list("id", "count")) == [(smaller["id"], 1)]


@pytest.mark.parametrize(
    ("stages", "status", "says"),
    [
        (["completion", "file"], 409, "Nothing was drafted. file: "),
        (["completion", "notify"], 409, "notify: The provider has accepted it already"),
        (["download"], 409, "download: "),
        (["completion", "nofity"], 422, "no stage 'nofity'"),
        ([], 422, "stages"),
    ],
)
def test_one_stage_that_is_not_safe_to_redo_refuses_the_whole_draft(record, agent, stages, status, says):
    before = rows()
    reply = draft(agent, record, *stages)
    assert problem(reply)[0] == status and says in reply.json()["detail"]
    assert rows() == before


def test_a_persons_proposal_is_never_replaced(record, agent, owner):
    proposing.submit(owner, proposing.open_for(record).get())
    before = rows()
    assert problem(draft(agent, record, "completion")) == (409, "refused") and rows() == before


def test_the_reason_lasts_as_long_as_the_draft_has_the_same_stages(record, agent, clock):
    draft(agent, record, "completion", "download")
    redo.look_up_now([stage_of(record, "download").id])
    clock.settle(within=60)
    assert proposing.open_for(record).get().reason == "Both are missing."
    evidence.take(evidence.Report(stage_of(record, "completion").id, Done(), Source.WEBHOOK))
    left = proposing.open_for(record).get()
    assert (left.count, left.reason, left.proposer_name) == (1, "", "")


def test_a_draft_needs_both_the_tokens_reach_and_its_owners(record, owner):
    elsewhere, gone = person("lee", "operator"), person("kim", "operator")
    profile = permissions.profile_of(elsewhere)
    profile.tenants = ["globex"]
    profile.save()
    gone.is_active = False
    gone.save()
    before = rows("AuditEntry", "Profile")
    for limits, status in [
        ({"owner": owner, "tenants": ["globex"]}, 404),
        ({"owner": owner, "operations": ["refund"]}, 404),
        ({"owner": elsewhere}, 404),
        ({"owner": gone}, 403),
        ({"owner": person("sam", "approver")}, 403),
    ]:
        assert problem(draft(Caller(["draft"], **limits), record, "completion"))[0] == status, limits
    assert rows("AuditEntry", "Profile") == before


def test_an_agents_token_can_change_nothing_else_through_the_api(record, agent):
    paths = agent.get("/openapi.json").json()["paths"]
    writes = [path for path, methods in paths.items() if set(methods) != {"get"}]
    writes.remove("/operations/{id}/draft")
    assert len(writes) > 6
    for path in writes:
        assert problem(agent.post(path.format(id=record.id, stage="notify", claim="c"))) == (403, "forbidden")


def test_evidence_is_paged_and_hides_masked_values(payout, api):
    payout()
    iban = "DE02120300000000202051"
    started, other = api.start(input={"iban": iban}), api.start("other")
    claim = api.claim(started).json()
    api.report(claim, "unknown", reason=f"No answer about {iban}.")
    api.report(claim, "done", provider_ref="tr_1", details={"to": iban})
    newest = api.get(f"/operations/{started}/evidence", limit=1).json()
    assert [(each["stage"], each["kind"], each["details"]) for each in newest["items"]] == [
        ("transfer", "done", {"to": "[hidden]"})
    ]
    older = api.get(f"/operations/{started}/evidence", before=newest["next"]).json()
    assert ([each["reason"] for each in older["items"]], older["next"]) == (
        ["No answer about [hidden]."],
        None,
    )
    assert api.get(f"/operations/{other}/evidence").json()["items"] == []
