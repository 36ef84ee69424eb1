"""Each channel against a stand-in that checks what its service's documents say."""

import base64
import hashlib
import hmac
import json
import logging
import sys
import time
from types import ModuleType

import pytest
import standardwebhooks
from django.apps import apps
from django.core.management import call_command
from django.core.management.base import SystemCheckError

from reconcile import conf
from reconcile.cases import findings, teams
from reconcile.models import Stage
from reconcile.models.cases import Incident
from reconcile.models.messages import Alert
from reconcile.notifications import alerts
from reconcile.notifications.channels import chats
from reconcile.proposals import proposing
from tests.manual import examples
from tests.providers.stand_ins import serving

TOKEN = "dummy-token-0123456789abcdef"
SECRET = "whsec_" + base64.b64encode(b"a dummy secret of 24 b..").decode()
TEAM = '<@all> <at user_id="all"></at>'


def signed(key, text):
    return base64.b64encode(hmac.new(key.encode(), text.encode(), hashlib.sha256).digest()).decode()


class Services:
    """`answers` are given first. After them, it takes whatever the real service would."""

    def __init__(self):
        self.answers, self.taken, self.ids = [], [], []

    def settings(self, secret=SECRET):
        return {
            "FEISHU": {"URL": f"{self.url}/feishu/{TOKEN}", "SECRET": secret},
            "DINGTALK": {"URL": f"{self.url}/dingtalk/?access_token={TOKEN}", "SECRET": secret},
            "WECOM": {"URL": f"{self.url}/wecom/?key={TOKEN}"},
            "WEBHOOK": {"URL": f"{self.url}/webhook/", "SECRET": secret},
        }

    def answer(self, path, query, headers, body):
        self.ids.append(headers["webhook-id"])
        if self.answers:
            return self.answers.pop(0)
        return 200, getattr(self, path.split("/")[1])(query, headers, body, json.loads(body))

    def feishu(self, query, headers, body, given):
        is_recent = abs(int(given["timestamp"]) - time.time()) < 3600
        if not is_recent or given["sign"] != signed(f"{given['timestamp']}\n{SECRET}", ""):
            return {"code": 19021, "msg": "sign match fail"}
        if len(body.encode()) > 20_000 or given["msg_type"] != "post":
            return {"code": 9499, "msg": "Bad Request"}
        post = given["content"]["post"]["zh_cn"]
        nodes = [node for line in post["content"] for node in line]
        assert {node["tag"] for node in nodes} <= {"text", "a"}
        self.taken.append("\n".join([post["title"], *(node.get("href", node["text"]) for node in nodes)]))
        return {"code": 0, "msg": "success", "data": {}}

    def dingtalk(self, query, headers, body, given):
        is_recent = abs(int(query["timestamp"]) / 1000 - time.time()) < 3600
        is_ours = query["sign"] == signed(SECRET, f"{query['timestamp']}\n{SECRET}")
        if not (is_recent and is_ours and query["access_token"] == TOKEN):
            return {"errcode": 310000, "errmsg": "sign not match"}
        if len(body.encode()) > 20_000:
            return {"errcode": 460101, "errmsg": "message too long"}
        assert "at" not in given
        self.taken.append(given["text"]["content"])
        return {"errcode": 0, "errmsg": "ok"}

    def wecom(self, query, headers, body, given):
        content = given["text"]["content"]
        if len(content.encode()) > 2048 or query["key"] != TOKEN:
            return {"errcode": 40058, "errmsg": "invalid request parameter"}
        assert "<@" not in content
        self.taken.append(content)
        return {"errcode": 0, "errmsg": "ok"}

    def webhook(self, query, headers, body, given):
        data = standardwebhooks.Webhook(SECRET).verify(body, dict(headers))["data"]
        self.taken.append("\n".join([given["type"], data["title"], data["text"], data["link"]]))
        return {}

    def chat(self, query, headers, body, given):
        self.taken.append(given["title"])
        return {}


@pytest.fixture
def services(db):
    with serving(Services()) as running:
        yield running


@pytest.fixture
def alert_on(services, configure, clock):
    def send(key, secret=SECRET, **more):
        configure(ALERTS={key: services.settings(secret)[key], **more}, BASE_URL="https://ops.example.com")
        findings.open_many([findings.Finding("k", "differs", team=TEAM)])
        clock.settle(within=600)
        return Alert.objects.get()

    return send


@pytest.mark.parametrize("key", ["FEISHU", "DINGTALK", "WECOM", "WEBHOOK"])
def test_a_channel_signs_its_alert_and_keeps_its_secrets(key, alert_on, services, caplog):
    caplog.set_level(logging.DEBUG)
    assert alert_on(key, TEAMS={TEAM: {"LANGUAGE": "zh-hans"}}).status == "delivered"
    (text,) = services.taken
    assert "[Reconcile] 与对账单不一致" in text and '@all> <at user_id="all"></at>' in text
    assert text.endswith(f"\nhttps://ops.example.com/ops/incidents/{Incident.objects.get().id}/?alert")
    stored = str([list(model.objects.values()) for model in apps.get_app_config("reconcile").get_models()])
    assert not any(secret in stored + caplog.text for secret in (TOKEN, SECRET))


@pytest.mark.parametrize("key", ["FEISHU", "DINGTALK", "WECOM"])
@pytest.mark.long
def test_a_long_text_is_cut_to_fit_and_keeps_its_link(key, alert_on, services, monkeypatch):
    monkeypatch.setattr("reconcile.cases.wording.incident_title", lambda *_: "长\x01" * 20_000)
    assert alert_on(key).status == "delivered"
    assert services.taken[0].endswith("/?alert")


@pytest.mark.parametrize(("key", "code"), [("FEISHU", 19021), ("DINGTALK", 310000)])
def test_a_wrong_secret_is_refused_inside_a_200(key, code, alert_on):
    alert = alert_on(key, secret="another dummy secret")
    assert (alert.status, Stage.objects.get().state) == ("undelivered", "failed")
    assert alert.error.startswith(f"The service answered with error {code}: sign")


@pytest.mark.parametrize(
    ("key", "answer", "state", "requests"),
    [
        ("FEISHU", (200, {"code": 11232, "msg": "frequency limited"}), "done", 2),
        ("DINGTALK", (200, {"errcode": 410100}), "done", 2),
        ("WECOM", (200, {"errcode": 45009}), "done", 2),
        ("WECOM", (200, {"errcode": -1}), "done", 2),
        ("WECOM", (200, {"errcode": 93000, "errmsg": f"invalid webhook url {TOKEN}"}), "failed", 1),
        ("FEISHU", (200, "A proxy's page."), "unknown", 1),
        ("DINGTALK", (502, {}), "unknown", 1),
        ("WEBHOOK", (502, {}), "done", 2),
    ],
)
def test_an_alert_is_sent_again_only_if_that_cannot_repeat_it(
    key, answer, state, requests, alert_on, services
):
    services.answers.append(answer)
    alert = alert_on(key)
    assert (Stage.objects.get().state, len(services.ids), len(set(services.ids))) == (state, requests, 1)
    assert (alert.status == "delivered") == (state == "done") and TOKEN not in alert.error


def test_feishus_signature_is_that_of_its_own_example():
    assert chats._signature("1599360473\ndemo", "") == "l1N0gAcBjdwBvGm1xMjOF0XSyaLRpR7tuO5dHfhAYc8="


@pytest.mark.long
def test_a_teams_chat_hears_that_a_proposal_waits_but_no_amount_or_reason(
    services, lost, staff, configure, clock
):
    work = lost(operation={"team": "payments"})
    own = {"WECOM": services.settings()["WECOM"], "PAGERDUTY_ROUTING_KEY": "dummy-routing-key"}
    configure(ALERTS={"TEAMS": {"payments": own}, "PAGERDUTY_URL": f"{services.url}/pagerduty"})
    proposal = proposing.propose(staff.operator, work.stages, reason="Jo Smith rang.")
    clock.settle(within=30)
    title = f"[Reconcile] operator-1 asks for approval of proposal {proposal.id}"
    assert (services.taken, len(services.ids)) == ([f"{title}\nRedo: notice. 1 stage."], 1)


def test_an_alert_that_the_first_release_left_unsent_is_sent(services, configure, clock, mailoutbox):
    words = {"title": "Old", "text": "Words.", "link": "", "team": "", "kind": "opened", "incident": "x"}
    record = alerts.operation(conf.channels()["email"]).start("old", {**words, "to": ["a@example.com"]})
    record.stages.update(handler="reconcile.alert.email@1/send:reconcile.alert.email")
    clock.settle(within=30)
    assert [(mail.to, mail.body) for mail in mailoutbox] == [(["a@example.com"], "Old\n\nWords.")]


def test_the_manuals_channel_is_added_by_a_setting(services, configure, clock, monkeypatch):
    monkeypatch.setitem(sys.modules, "chat", module := ModuleType("chat"))
    exec(examples("messages.md")[1], vars(module))
    configure(ALERTS={"CHANNELS": ["chat.Chat"], "CHAT_URL": 7})
    with pytest.raises(SystemCheckError, match="CHAT_URL must be text"):
        call_command("check", "--tag", "reconcile")
    configure(ALERTS={"CHANNELS": ["chat.Chat"], "TEAMS": {"books": {"CHAT_URL": f"{services.url}/chat/"}}})
    assert not any("No alert channel" in warning for warning in teams.warnings())
    findings.open_many([findings.Finding("k", "differs", team="books")])
    clock.settle(within=30)
    assert (services.taken, Alert.objects.get().status) == (
        ["[Reconcile] The statement differs"],
        "delivered",
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"FEISHU": f"https://127.0.0.1/{TOKEN}"}, "FEISHU must be a dict of URL and SECRET"),
        ({"WECOM": {"URL": TOKEN}}, "The URL of WECOM must begin with https"),
        ({"WEBHOOK": {"URL": "https://127.0.0.1/"}}, "SECRET of WEBHOOK"),
        ({"WEBHOOK": {"URL": "https://127.0.0.1/", "SECRET": ""}}, "SECRET of WEBHOOK"),
        ({"TEAMS": {"books": {"LANGUAGE": "klingon"}}}, "LANGUAGE must be a code"),
        ({"CHANNELS": "chat.Chat"}, "must be a list of dotted paths"),
        ({"CHANNELS": ["nowhere.Chat"]}, "nowhere.Chat in CHANNELS is not a usable channel"),
        ({"CHANNELS": ["reconcile.notifications.channels.chats.Slack"]}, "is taken"),
    ],
)
def test_a_wrong_setting_is_named_without_its_secret(options, message, configure):
    configure(ALERTS=options)
    with pytest.raises(SystemCheckError, match=message) as raised:
        call_command("check", "--tag", "reconcile")
    assert TOKEN not in str(raised.value)
