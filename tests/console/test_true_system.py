"""What the overview, the providers' pages, the restore's page and the review say holds in rare states too."""

from datetime import timedelta

import pytest

from reconcile import Account, Done, Operation, Provider
from reconcile.cases import controls, findings, teams, triage
from reconcile.console import accounts
from reconcile.models import AccountGate, AccountTenant, Gate, Stage
from reconcile.models.cases import Case
from reconcile.models.console import Preference
from reconcile.models.proposals import Proposal
from reconcile.models.webhooks import WebhookEvent
from reconcile.proposals import withdrawals
from reconcile.restores import confirming, recovery
from reconcile.review import printing, report, saved
from reconcile.review.risks import span
from reconcile.testing.samples import Limit
from reconcile.trends import calls
from reconcile.watching import reruns
from reconcile.worker import heartbeat, sweep
from tests.console.reading import field, text_at, told

MONEY = {"amount": 500, "currency": "USD", "to": "buyer"}


@pytest.fixture
def client(client_of):
    return client_of("operator")


def _sales(world, remote=(), **options):
    provider = Provider("shops", world.bank.url, **{"dedupes_for": None} | options)
    sale = Operation("sale", "payments")
    return sale, sale.stage(lambda call: Done(), name="sell", provider=provider, remote=remote)


def _with_accounts(world):
    return _sales(world, accounts=lambda tenant: Account(tenant))[0]


def _risks(subject):
    return {risk.code: risk for risk in report.review().risks if risk.subject.startswith(subject)}


def test_confirmed_money_that_ran_on_withdrawn_evidence_is_not_in_doubt(world, client):
    stage = world.payout.start("k", MONEY, "acme").stages.get()
    world.settle()
    withdrawals.open_cases([withdrawals.Leftover(stage, "later_sent")], "ruling", {})
    assert "Money in doubt in open cases None." in text_at(client, "")
    withdrawals.open_cases([withdrawals.Leftover(stage, "sent_again")], "ruling", {})
    assert "USD 1 $5.00" in text_at(client, "")


def test_a_finding_about_an_unknown_stage_does_not_double_its_money(world, client):
    stage = world.unknown_payout(amount=500).stages.get()
    findings.open_many([findings.Finding("row-1", "differs", stage_id=stage.id, amount=400, currency="USD")])
    assert "USD 2 $5.00" in text_at(client, "")
    assert "In doubt in open cases, USD $5.00" in text_at(client, "queue/selection/")
    findings.open_many([findings.Finding("row-2", "only_at_provider", stage_id=stage.id)])
    assert "USD 3 $10.00" in text_at(client, "")


def test_a_total_says_whose_amount_a_mismatch_has(world, client):
    world.unknown_payout()
    assert "A mismatch counts" not in text_at(client, "")
    world.wrong_charge()
    for page in ("", "queue/selection/"):
        assert "A mismatch counts at our amount" in text_at(client, page)


def test_no_probe_is_promised_before_retry_after_ends(world, client):
    _with_accounts(world)
    now = world.now().timestamp()
    down = {"opened_at": world.now(), "probe_at": now + 30, "hold_until": now + 630}
    Gate.objects.create(provider="bank", **down)
    AccountGate.objects.create(key="shops/acme", provider="shops", account="acme", **down)
    assert text_at(client, "providers/").count("Earliest probe: in 10 min.") == 2


def test_no_call_is_promised_where_no_worker_runs(world, client):
    world.receipt.start("k", {}, "acme")
    Stage.objects.update(due_at=world.now() + timedelta(seconds=150))
    Gate.objects.create(provider="mailer", hold_until=world.now().timestamp() + 630)
    page = text_at(client, "providers/")
    assert "Calls are held for another 10 min." in page and "try again first due in 2 min" in page
    controls.pause(world.users["operator"], "provider", "mailer")
    form = {"do": "resume", "scope": "provider", "target": "mailer"}
    assert told(client, "providers/pause/", **form) == "This pause is lifted."


def test_a_throttle_that_has_ended_holds_nothing(world, client):
    stage = _with_accounts(world).start("k", {}, "acme").stages.get()
    AccountGate.objects.create(
        key=stage.gate_key, provider="shops", account=stage.account, trouble="account_throttled"
    )
    assert "1 No live worker can take it" in text_at(client, "providers/")


def test_a_search_says_how_many_accounts_it_leaves_out(world, client, monkeypatch):
    _with_accounts(world)
    monkeypatch.setattr(accounts, "MOST", 1)
    for account in "abc":
        AccountTenant.objects.create(provider="shops", account=account, tenant="acme")
    assert "Not shown: 2." in text_at(client, "providers/?account=acme")


def test_a_stage_is_known_once_whatever_names_it_has(world, client):
    heartbeat.beat("bulk", name="box", handlers=["a@1/pay:bank", "a@1/pay:bank+", "a@2/pay:bank"])
    assert "box/bulk bulk 1 " in text_at(client, "providers/")


def test_a_worker_of_the_other_lane_is_not_said_not_to_know_the_stage(world, client):
    world.receipt.start("k", {}, "acme")
    world.clock.sleep(3600)
    heartbeat.beat("bulk")
    sweep.flag_unserved()
    assert "No worker was found for this stage" in text_at(client, "providers/")


def test_an_empty_older_page_does_not_deny_unmatched_webhooks(world, client):
    event = WebhookEvent.objects.create(provider="bank", status="unmatched", received_at=world.now())
    assert "changed nothing" not in text_at(client, "providers/webhooks/")
    assert "No unmatched webhooks" not in text_at(client, f"providers/webhooks/?before={event.id}")


def test_shortcuts_that_are_off_are_not_offered(world, client):
    assert 'popovertarget="keys"' in client.get("/ops/").text
    Preference.objects.create(user_id=world.users["operator"].pk, shortcuts=False)
    assert 'popovertarget="keys"' not in client.get("/ops/").text


def test_a_confirmation_that_lapsed_with_no_worker_running_can_be_proposed_again(world, client):
    recovery.declare("ann")
    seen, operator = field(client.get("/ops/providers/restore/"), "hold"), world.users["operator"]
    first = confirming.propose(operator, seen, None, "Moved.")
    assert "waiting for approval" in text_at(client, "providers/restore/")
    assert "no work is put in doubt" in confirming.describe(first)[1]
    world.clock.sleep(2 * 86_400)
    assert "waiting for approval" not in text_at(client, "providers/restore/")
    second = confirming.propose(operator, seen, world.now() - timedelta(days=3), "Restored.")
    assert list(Proposal.objects.order_by("id").values_list("state", flat=True)) == ["expired", "pending"]
    assert "or sent under a key that is still honoured" in confirming.describe(second)[2]


def test_the_backups_time_is_asked_for_in_the_zone_that_reads_it(world, client):
    recovery.declare("ann")
    client.cookies["reconcile_zone"] = "Europe/Berlin"
    assert "since when? (Europe/Berlin)" in text_at(client, "providers/restore/")


@pytest.mark.parametrize(
    ("seconds", "exactly", "at_most"),
    [
        (86_340, "1439 min", "24 h"),
        (7300, "7300 s", "2.1 h"),
        (0.004, "0.004 s", "0.01 s"),
        (150, *["2.5 min"] * 2),
    ],
)
def test_the_review_rounds_no_promise_and_no_total_down(seconds, exactly, at_most):
    assert (span(seconds), span(seconds, at_most=True)) == (exactly, at_most)


def test_the_review_gives_a_services_call_none_of_our_timeouts_and_asks_for_no_samples(world, client):
    _sales(world, remote=["send"], read_timeout=20, deadline=30)
    risks = _risks("sale")
    assert "long_timeout" not in risks and risks["not_drilled"].fix == "Test that service's own retries."
    assert "shops, after its marker commits: 30 s in all." in text_at(client, "review/")


def test_the_review_does_not_ask_for_a_key_that_would_not_be_used(world):
    _sales(world, dedupes_for=3600)[1].hides_calls = True
    assert _risks("sale")["cannot_settle"].fix == "Add a lookup."


def test_the_review_does_not_deny_that_a_deactivated_person_is_on_call(world):
    teams.set_up("payments", on_call=(person := world.users["operator"]))
    person.is_active = False
    person.save()
    assert _risks("payments")["nobody_on_call"].summary.startswith("Nobody who can take a case is on call")


def test_unverified_drills_are_not_said_not_to_apply():
    assert printing.by_status({"drills": {"JOB-T2": "unverified"}}) == {"unverified": ["crash"]}


def test_the_count_of_unserved_work_says_that_it_is_of_cases(world, client):
    world.receipt.start("old", {}, "acme")
    world.clock.sleep(3600)
    sweep.flag_unserved()
    world.receipt.start("new", {}, "acme")
    heartbeat.beat("interactive")
    page = text_at(client, "providers/")
    assert "Open cases about it: 1." in page and "No live worker" not in page


def test_a_hold_and_a_pause_do_not_claim_to_stop_watched_jobs(world, client):
    reruns.declare("celery")
    controls.pause(world.users["operator"], "provider", "queue.celery")
    page = text_at(client, "providers/")
    assert "its own queue still runs it" in page and "Its work waits" not in page
    recovery.declare("ann")
    page = text_at(client, "providers/restore/")
    assert "so Reconcile sends no work" in page and "Reconcile is holding its calls" in page


def test_a_confirmation_does_not_say_that_lost_work_is_checked(db):
    said = " ".join(confirming.describe(Proposal(params={"backup_at": 1_700_000_000})))
    assert "Work here that may have been sent" in said and "Work started since then may be gone" in said
    assert "any cancellation, abandonment, amendment or pause that was lost" in said


def test_calls_that_are_not_counted_yet_are_not_denied(world, client, monkeypatch):
    monkeypatch.setattr(calls, "MOST_UNREAD", 0)
    world.unknown_payout()
    page = text_at(client, "providers/")
    assert "not been counted yet" in page and "No calls in this period" not in page


def test_an_account_is_not_slowed_once_its_wait_is_over(world, client):
    _with_accounts(world)
    AccountGate.objects.create(key="shops/a", provider="shops", account="a", trouble="account_throttled")
    assert "Was throttled" in text_at(client, "providers/")


def test_what_a_provider_left_when_it_had_accounts_holds_nothing(world, client):
    _with_accounts(world)
    world.receipt.start("k", {}, "acme")
    Stage.objects.update(account="a")
    AccountGate.objects.create(
        key="mailer/a", provider="mailer", account="a", failures=9, opened_at=world.now()
    )
    for _ in range(2):
        page = text_at(client, "providers/")
        assert "1 No live worker can take it" in page and "mailer a " not in page
        controls.pause(world.users["operator"], "account", "mailer/a")


def test_the_order_of_accounts_allows_for_an_exact_match(world, client, monkeypatch):
    monkeypatch.setattr("reconcile.console.views.trends.MOST_ACCOUNTS", 1)
    sale = _with_accounts(world)
    for key, tenant in enumerate(["a", "ab", "ab"]):
        sale.start(key, {}, tenant)
    page = text_at(client, "providers/calls/?provider=shops&account=a")
    assert "1 of 2 accounts: an exact match first" in page


def test_the_review_traces_undos_and_reads_a_baseline_without_them(world, client):
    _sales(world)[1].undo(lambda call: Done())
    found = report.review()
    [sale] = (each for each in found.operations if each["name"] == "sale")
    assert set(sale["undos"][0]["drills"].values()) == {"not_applicable"}
    for text in (text_at(client, "review/"), printing.as_text(found)):
        assert "it is the turn of sell to be undone" in text
    again = report.review(baseline=saved.Baseline.model_validate(found.as_json()))
    assert again.risks == found.risks


def test_the_review_says_that_a_listed_limit_is_drilled(world, client):
    _sales(world)[0].samples = [{}, Limit("100 lines", list, list)]
    assert "out-of-retries, size-limit" in text_at(client, "review/")


@pytest.mark.parametrize(("deadline", "said"), [(5, ""), (10, "and 10 s to read")])
def test_the_review_fears_no_wait_beyond_the_deadline_and_no_retry_of_one_attempt(world, deadline, said):
    _sales(world, read_timeout=20, deadline=deadline, attempts=1, dedupes_for=4)
    risks = _risks("sale")
    assert "key_window" not in risks
    assert said in risks["long_timeout"].summary if said else "long_timeout" not in risks


def test_the_review_does_not_deny_a_check_that_another_operation_declares(world):
    world.receipt.check(list)
    assert "declares no check" in _risks("payout")["no_ledger_check"].summary


def test_the_review_does_not_deny_that_a_snoozed_case_is_past_its_deadline(world):
    for key in "ab":
        findings.open_many([findings.Finding(key, "differs", team="payments")])
    world.clock.sleep(30 * 86_400)
    triage.snooze(world.users["operator"], Case.objects.filter(key="a"), world.now() + timedelta(hours=1))
    assert _risks("payments")["case_overdue"].summary == "This team's overdue cases: 1."
