import json
import logging

import httpx
import pytest
from aiosmtpd.controller import Controller
from django.apps import apps
from django.core.management import call_command
from django.core.management.base import SystemCheckError

from reconcile import Done, Rejected, conf
from reconcile.access import roles
from reconcile.cases import controls, incidents, teams
from reconcile.core import registry
from reconcile.core.states import Source
from reconcile.engine import evidence
from reconcile.models import Attempt, Gate
from reconcile.models.cases import Case, Incident
from reconcile.models.messages import Alert
from reconcile.notifications import alerts, delivery
from reconcile.providers.http import network
from reconcile.restores import recovery
from reconcile.testing.postgres import free_port
from reconcile.testing.proxy import HttpProxy
from tests.cases.conftest import case_of, fresh, person
from tests.notifications.conftest import send_mail_to
from tests.support import declare_notice, stage_of

HOOK, ROUTING_KEY = "/services/T0/B0/dummy-hook-secret", "dummy-routing-key-0123456789abcd"


@pytest.fixture
def hooks(new_account, configure):
    """A local stand-in for Slack and PagerDuty, answering as they do."""
    with HttpProxy(new_account().url) as server:

        def script():
            server.script("answer", path="/services/", status=200, body="ok", times=None)
            server.script("answer", path="/v2/enqueue", status=202, body='{"status": "success"}', times=None)

        server.answer = script
        server.bodies = lambda path: [
            json.loads(each.body) for each in server.requests() if path in each.path
        ]
        stated = {
            "EMAIL": True,
            "SLACK_WEBHOOK_URL": server.url + HOOK,
            "PAGERDUTY_ROUTING_KEY": ROUTING_KEY,
            "PAGERDUTY_URL": f"{server.url}/v2/enqueue",
        }
        configure(ALERTS=stated, BASE_URL="https://console.example.com")
        yield server


def heard(mails, user):
    return [each.subject.split()[1] for each in mails if each.to == [user.email]]


def settle_by_webhook(stages):
    evidence.take_many(evidence.Report(each.id, Done(), Source.WEBHOOK) for each in stages)


def test_many_cases_of_one_cause_make_one_alert_one_escalation_and_one_resolution(
    hooks, lost, staff, clock, mailoutbox, caplog
):
    caplog.set_level(logging.DEBUG)
    hooks.answer()
    teams.set_up("R&D <!here>", on_call=staff.operator, escalate_to=staff.on_call)
    work = lost(12, "neither", tenants=["secret-tenant"], operation={"team": "R&D <!here>"})
    incident = Incident.objects.get()
    clock.sleep(5 * 3600)
    clock.settle()
    settle_by_webhook(work.stages)
    clock.settle()

    trigger, again, resolve = hooks.bodies("/v2/enqueue")
    link = f"https://console.example.com/ops/incidents/{incident.id}/?alert"
    assert trigger == {
        "routing_key": ROUTING_KEY,
        "event_action": "trigger",
        "dedup_key": trigger["dedup_key"],
        "payload": {
            "summary": "[Reconcile] Outcome unknown: notice",
            "source": "reconcile",
            "severity": "error",
            "group": "R&D <!here>",
        },
        "links": [{"href": link, "text": "Open the incident"}],
    }
    assert (again["dedup_key"], again["payload"]["severity"]) == (trigger["dedup_key"], "critical")
    assert resolve == {
        "routing_key": ROUTING_KEY,
        "event_action": "resolve",
        "dedup_key": trigger["dedup_key"],
    }
    slack = [each["text"] for each in hooks.bodies("/services/")]
    assert [("R&amp;D &lt;!here&gt;" in each, f"<{link}>" in each) for each in slack] == [(True, True)] * 3
    assert heard(mailoutbox, staff.operator) == ["Outcome", "Escalated:", "Resolved:"]
    assert heard(mailoutbox, staff.on_call) == ["Escalated:", "Resolved:"]

    sent = str([trigger, slack, [each.body for each in mailoutbox]])
    assert not any(content in sent for content in ("buyer", "secret-tenant", work.stages[0].reference))
    stored = str([list(model.objects.values()) for model in apps.get_app_config("reconcile").get_models()])
    assert not any(secret in stored + caplog.text for secret in ("dummy-hook-secret", ROUTING_KEY))


def test_when_the_alerts_own_mail_is_down_it_shows_others_go_and_nothing_loops(
    hooks, lost, staff, clock, settings
):
    send_mail_to(settings, free_port())
    hooks.script("answer", path="/v2/enqueue", status=500)
    hooks.answer()
    lost(kind="neither")
    clock.settle(within=3000)
    assert dict(Alert.objects.values_list("channel", "status")) == {
        "email": "undelivered",
        "slack": "delivered",
        "pagerduty": "delivered",
    }
    undelivered = delivery.undelivered().get()
    assert "Connecting or signing in to the server failed" in undelivered.error
    assert (case_of(undelivered.operation).owner, case_of(undelivered.operation).incident) == (
        staff.on_call,
        None,
    )
    incidents.acknowledge(staff.on_call, Incident.objects.get())
    for _day in range(3):
        clock.sleep(86_400)
        clock.settle()
    assert (Incident.objects.count(), Alert.objects.count()) == (1, 6)  # The first, and its escalation.


def test_email_goes_through_a_real_mail_server_that_first_says_to_try_later(lost, settings, configure):
    class Handler:
        received = []

        async def handle_DATA(self, server, session, envelope):
            self.received.append(envelope.rcpt_tos)
            return "451 Later" if len(self.received) == 1 else "250 OK"

    server = Controller(Handler(), hostname="127.0.0.1", port=free_port(), ready_timeout=60)
    send_mail_to(settings, server.port)
    configure(
        ALERTS={"EMAIL_TO": ["all@example.com"], "TEAMS": {"payments": {"EMAIL_TO": ["pay@example.com"]}}}
    )
    server.start()
    try:
        lost(operation={"team": "payments"})
    finally:
        server.stop()
    assert (Handler.received, Alert.objects.get().status) == ([["pay@example.com"]] * 2, "delivered")


@pytest.mark.parametrize("fault", ["refuse", "fail"])
def test_ext_5_an_outage_is_one_incident_that_its_cases_join_and_that_resolves_with_the_breaker(
    fault, new_account, clock, staff, configure, mailoutbox
):
    configure(ALERTS={"EMAIL": True})
    with HttpProxy(new_account().url) as proxy:
        operation = declare_notice(proxy.url, looks_up=False, trip_after=3, attempts=10)
        if fault == "fail":
            proxy.script("answer", status=500, times=None)
        else:
            proxy.refuse()
        records = [operation.start(n) for n in range(8)]
        clock.settle(within=12)
        incident = Incident.objects.get()
        assert Gate.objects.get(provider="notice").opened_at
        assert (incident.reason, incident.breaker_open, incident.owner, len(mailoutbox)) == (
            "outage",
            True,
            staff.on_call,
            1,
        )
        assert incident.cases.count() == Case.objects.count()
        assert Case.objects.exists() == (fault == "fail")
        proxy.reset() if fault == "fail" else proxy.start()
        clock.settle(within=600)
    assert not fresh(incident).breaker_open
    assert bool(fresh(incident).resolved_at) == (fault != "fail")
    settle_by_webhook(stage_of(each) for each in records)
    clock.settle()
    assert [each.subject.startswith("[Reconcile] Resolved") for each in mailoutbox] == [False, True]


def test_work_copied_from_another_environment_does_not_escalate(lost, clock):
    lost(kind="neither").stages.update(handler=recovery.COPIED)
    clock.sleep(5 * 3600)
    clock.settle()
    assert (Case.objects.get().escalated_at, Incident.objects.get().level) == (None, 1)


def test_new_trouble_does_not_hide_in_an_old_incident(lost, clock, configure, staff, mailoutbox):
    configure(ALERTS={"EMAIL": True})
    work = lost(kind="neither")
    clock.sleep(2 * 3600)
    work.account.script("drop_request")
    work.operation.start("later", {"amount": 1, "currency": "EUR"})
    clock.settle(within=60)
    assert (Incident.objects.filter(resolved_at=None).count(), len(mailoutbox)) == (2, 2)


def test_whoever_owns_an_incident_gets_its_cases_now_and_later(lost, staff, clock):
    work = lost(2, tenants=["acme", "globex"])
    incident = Incident.objects.get()
    roles.set_tenants(staff.admin, staff.operator, ["acme"])
    assert incidents.assign(staff.operator, incident, staff.operator) == 1
    assert fresh(incident).owner == staff.on_call
    assert "no access" in str(incidents.why_not_assign(staff.on_call, incident, staff.operator))
    colleague = person("colleague", "operator")
    assert incidents.assign(staff.on_call, incident, colleague) == 2
    work.account.script("drop_request")
    work.operation.start("later", {"amount": 1, "currency": "EUR"})
    clock.settle(within=60)
    assert list(Case.objects.values_list("owner", flat=True)) == [colleague.pk] * 3
    assert incidents.acknowledge(staff.on_call, incident) == 3
    assert "already" in str(incidents.why_not_acknowledge(staff.on_call, fresh(incident)))


@pytest.mark.parametrize(
    ("section", "message"),
    [
        ({"ALERTS": {"EMAIL_TO": "ops@example.com"}}, "must be a list of addresses"),
        ({"ALERTS": {"SLACK_WEBHOOK_URL": "dummy-hook-secret"}}, "must begin with https"),
        ({"APPROVALS": {"RULES": [{"approvers": 0}]}}, "approvers"),
        ({"APPROVALS": {"RULES": [{"grop": "finance"}]}}, "no key 'grop'"),
        ({"APPROVALS": {"RULES": [{"amount": 500}]}}, "amount must be a dict"),
        ({"CASES": {"DEADLINES": {"unknown": "soon"}}}, "DEADLINES"),
    ],
)
def test_a_wrong_option_is_named_by_the_system_check(section, message, configure):
    configure(**section)
    with pytest.raises(SystemCheckError, match=message) as raised:
        call_command("check", "--tag", "reconcile")
    assert "dummy-hook-secret" not in str(raised.value)


@pytest.mark.parametrize("tenants", [None, ["acme"]])
def test_a_mail_counts_only_the_cases_of_its_readers_tenants(tenants, lost, staff, configure, mailoutbox):
    configure(ALERTS={"EMAIL": True})
    roles.set_tenants(staff.admin, staff.operator, tenants)
    teams.set_up("operations", on_call=staff.operator)
    lost(2, "neither", tenants=["acme", "globex"])
    (mail,) = [each for each in mailoutbox if each.to == [staff.operator.email]]
    assert ("1 open case so far" if tenants else "2 open cases so far") in mail.body
    assert heard(mailoutbox, staff.on_call) == (["Outcome"] if tenants else [])  # They got the other case.


def test_a_case_that_changes_its_cause_goes_to_the_owner_of_its_new_incident(lost, staff):
    first, second = lost(2).records
    evidence.take(evidence.Report(stage_of(first).id, Rejected("No."), Source.WEBHOOK))
    incident = case_of(first).incident
    assert incident != case_of(second).incident
    incidents.assign(staff.operator, incident, staff.operator)
    evidence.take(evidence.Report(stage_of(second).id, Rejected("No."), Source.WEBHOOK))
    assert (case_of(second).incident, case_of(second).owner) == (incident, staff.operator)


@pytest.fixture
def slack(hooks, configure):
    configure(ALERTS={"SLACK_WEBHOOK_URL": hooks.url + HOOK})
    return hooks


def test_slack_gets_one_post_a_second(slack, clock, staff):
    slack.answer()
    for key in range(5):
        controls.pause(staff.on_call, "provider", f"p{key}")
    clock.settle(within=30)
    times = [each.timestamp() for each in Attempt.objects.order_by("id").values_list("started_at", flat=True)]
    assert len(slack.requests()) == 5
    assert times[-1] - times[0] >= 4


def test_slack_may_say_to_wait_more_often_than_an_alert_has_attempts(slack, lost, clock):
    slack.script("answer", status=429, headers={"Retry-After": "1"}, times=10)
    slack.answer()
    lost(kind="neither")
    clock.settle(within=60)
    assert (Alert.objects.get().status, len(slack.requests())) == ("delivered", 11)


def test_an_alert_whose_key_is_refused_ends_as_undelivered(slack, lost):
    slack.script("answer", status=401, times=None)
    lost(kind="neither")
    assert (Alert.objects.get().status, Incident.objects.count()) == ("undelivered", 1)


@pytest.mark.parametrize("trust_env", [True, False])
def test_an_alert_takes_the_environments_proxy_only_if_asked_to(trust_env, configure, monkeypatch):
    monkeypatch.setenv("https_proxy", "http://127.0.0.1:3128")
    monkeypatch.setenv("no_proxy", "")
    configure(ALERTS={"TRUST_ENV": trust_env})
    for version in (1, 2):  # It was declared before the option was set.
        registry.operations.pop(("reconcile.alert.slack", version))
    registry.providers.pop("reconcile.alert.slack")
    provider = alerts.operation(conf.channels()["slack"]).stages["send"].provider
    proxy = network.proxy_for(provider, httpx.URL("https://hooks.example/services"))
    assert proxy == ("http://127.0.0.1:3128" if trust_env else None)
