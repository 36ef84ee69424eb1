import pytest

from reconcile.access import roles
from reconcile.cases import teams
from reconcile.errors import Refused
from reconcile.models.access import AuditEntry
from reconcile.models.proposals import Proposal
from reconcile.proposals import approvals
from reconcile.worker import tasks
from tests.api.conftest import Caller, problem

EVERYTHING = ["read", "start", "work", "cases"]


@pytest.fixture
def person(django_user_model):
    def make(name, *held):
        user = django_user_model.objects.create_user(name)
        roles.give(user, *held)
        return django_user_model.objects.get(pk=user.pk)

    return make


@pytest.fixture
def owner(person):
    return person("bot-owner", "on-call", "approver")


@pytest.fixture
def bot(owner):
    return Caller(EVERYTHING, owner=owner)


@pytest.fixture
def case(notice, bot, clock):
    """Of a notice whose request was lost, and which is proven absent."""
    operation, account = notice(operation={"team": "mail"})
    account.script("drop_request")
    operation.start("k", tenant="acme")
    clock.settle(within=60)
    (listed,) = bot.get("/cases").json()["items"]
    return {**listed, "account": account, "url": f"/cases/{listed['id']}"}


def test_a_case_is_listed_filtered_and_assigned(case, bot, person):
    assert [case[name] for name in ("operation", "stage", "reason", "team")] == [
        "notice",
        "notify",
        "missing",
        "mail",
    ]
    assert bot.get(f"/proposals/{case['proposal_id']}").json()["state"] == "draft"
    person("colleague", "operator")
    assert bot.post(f"{case['url']}/assign", owner="colleague").json()["owner"] == "colleague"
    for query, count in [
        ({"owner": "colleague", "tenant": "acme", "reason": "missing", "operation": "notice"}, 1),
        ({"owner": "nobody"}, 0),
        ({"team": "payments"}, 0),
        ({"status": "closed"}, 0),
    ]:
        assert len(bot.get("/cases", **query).json()["items"]) == count
    teams.set_up("payments", on_call=person("on-call", "on-call"))
    moved = bot.post(f"{case['url']}/assign", team="payments").json()
    assert (moved["team"], moved["owner"]) == ("payments", "on-call")


def test_the_tokens_owner_is_the_proposer_so_only_another_person_can_approve(case, bot, owner, person, clock):
    made = bot.post(f"{case['url']}/proposals", reason="Proven absent").json()
    assert (made["state"], made["proposer"], made["stages"]) == (
        "pending",
        "bot-owner",
        {"notify": "waiting"},
    )
    assert problem(bot.post(f"{case['url']}/proposals")) == (409, "refused")
    assert problem(bot.post(f"/proposals/{made['id']}/approve")) == (404, "not-found")
    with pytest.raises(Refused, match="You proposed this"):
        approvals.approve(owner, Proposal.objects.get(id=made["id"]))
    clock.settle(within=60)
    assert case["account"].effects() == []
    approvals.approve(person("approver", "approver"), Proposal.objects.get(id=made["id"]))
    clock.settle(within=60)
    assert len(case["account"].effects()) == 1
    assert bot.get(f"/proposals/{made['id']}").json()["approvers"] == ["approver"]
    assert bot.get(case["url"]).json()["resolution"] == "done"
    assert AuditEntry.objects.get(action="used_token", proposal_id=made["id"]).target == bot.token.name


def test_recording_an_outcome_through_the_api_waits_for_approval_too(case, bot):
    record = {"action": "record", "outcome": "done", "provider_ref": "made-by-hand"}
    assert problem(bot.post(f"{case['url']}/proposals", **record)) == (409, "refused")
    assert (
        bot.post(f"{case['url']}/proposals", **record, reason="Seen in the log").json()["state"] == "pending"
    )
    assert bot.stage(case["operation_id"], "notify")["state"] == "missing"


@pytest.mark.parametrize(
    ("route", "body"),
    [
        ("assign", {}),
        ("assign", {"owner": "nobody"}),
        ("proposals", {"outcome": "done"}),
        ("proposals", {"also": ["nothing"]}),
    ],
)
def test_an_unclear_request_about_a_case_changes_nothing(route, body, case, bot):
    before = bot.get(case["url"]).json()
    assert problem(bot.post(f"{case['url']}/{route}", **body)) == (422, "invalid")
    assert bot.get(case["url"]).json() == before


def test_a_token_reaches_only_what_both_it_and_its_owner_may(case, owner, person, admin_user):
    limited = person("limited", "on-call")
    roles.set_tenants(admin_user, limited, ["globex"])
    for outsider in (
        Caller(["cases"], owner=limited),
        Caller(["cases"], owner=owner, tenants=["globex"]),
        Caller(["cases"], ["payout"], owner=owner),
    ):
        assert outsider.get("/cases").json()["items"] == []
        for reply in (
            outsider.get(case["url"]),
            outsider.get(f"/proposals/{case['proposal_id']}"),
            outsider.post(f"{case['url']}/assign", owner="limited"),
            outsider.post(f"{case['url']}/proposals"),
        ):
            assert problem(reply) == (404, "not-found")
    reader = Caller(["cases"], owner=person("reader", "read-only"))
    assert reader.get(case["url"]).status_code == 200
    assert problem(reader.post(f"{case['url']}/proposals")) == (403, "forbidden")
    assert problem(reader.post(f"{case['url']}/assign", owner="reader")) == (403, "forbidden")


def test_when_its_owner_leaves_a_token_loses_cases_and_keeps_working(case, bot, owner):
    owner.is_active = False
    owner.save()
    assert problem(bot.get("/cases")) == (403, "forbidden")
    assert bot.start("another", "notice")


def test_a_service_that_never_comes_for_its_step_gets_a_case(payout, bot, clock):
    payout()
    started = bot.start()
    clock.settle(within=300)
    assert [each["reason"] for each in bot.get("/cases").json()["items"]] == ["no_worker"]
    bot.report(bot.claim(started).json(), "done")
    assert bot.get("/cases").json()["items"] == []


@pytest.mark.parametrize(
    ("limits", "poll", "cases"), [({}, {}, 0), ({}, {"steps": ["lookup"]}, 1), ({"tenants": ["acme"]}, {}, 1)]
)
def test_a_wait_needs_no_case_while_a_service_polls_for_that_very_work(
    limits, poll, cases, payout, bot, clock
):
    payout().pause()
    bot.start()
    clock.sleep(300)
    assert Caller(**limits).poll(**poll) is None
    tasks.run()
    assert len(bot.get("/cases").json()["items"]) == cases
