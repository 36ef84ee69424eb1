import json
import logging

import httpx
import pytest
from django.apps import apps
from django.core import checks
from django.core.exceptions import ImproperlyConfigured

from reconcile import Done, Operation, Provider, Rejected, conf, signals
from reconcile.errors import Refused
from reconcile.models import OperationRecord
from reconcile.worker import inline
from tests.support import stage_of, wait_for

CONTENT, SECRET = "CONTENT-MARKER", "SECRET-MARKER"


def leaky(url):
    """An operation that does all it can to get its input, its replies and its key into a log."""
    provider = Provider(
        "leaky",
        url,
        dedupes_for=None,
        headers={"Authorization": f"Bearer {SECRET}"},
        attempts=1,
        lookup_after=[0],
    )
    operation = Operation("leaky")

    def leak(*_, **__):
        raise ValueError(f"{CONTENT} {SECRET}")

    @operation.stage(provider=provider)
    def send(call):
        reply = call.http.post(
            "/messages", params={"to": CONTENT, "key": SECRET}, json={"ref": CONTENT, **call.input}
        )
        if call.key == "echoes":
            return Rejected(
                f"{reply.text} {SECRET}", details={"sent": reply.request.headers["authorization"]}
            )
        return leak() if call.key == "raises" else Done(details=reply.json())

    send.lookup(leak)
    send.on_change(leak)
    operation.stage(leak, name="local", attempts=1)
    signals.stage_settled.connect(leak, weak=False, dispatch_uid="leak")
    return operation


def log_everything():
    logging.basicConfig(level=logging.DEBUG, force=True)


def test_ext_8_logs_hold_ids_and_outcomes_and_no_content_or_secret(new_account, workers, declare, request):
    request.addfinalizer(lambda: signals.stage_settled.disconnect(dispatch_uid="leak"))
    account = new_account()
    account.script("reject", match="refused", reason=CONTENT)
    account.script("garbage", match="garbled", body=CONTENT)
    account.script("drop_reply", match="dropped")
    operation = declare(leaky, url=account.url)
    keys = ("fine", "echoes", "raises", "refused", "garbled", "dropped")
    records = [operation.start(key, {"text": f"{CONTENT} {key}"}) for key in keys]
    worker = workers.start(
        "--lane", "interactive", declared=[*declare.made, (f"{__name__}.log_everything", {})]
    )
    wait_for(lambda: not OperationRecord.objects.filter(status="pending").exists())
    wait_for(lambda: workers.logs().count("lookup operation") >= 3 and "receiver_failed" in workers.logs())
    worker.terminate()
    worker.wait(60)

    logs = workers.logs()
    assert "MARKER" not in logs
    request_id = stage_of(records[0]).evidence.get(kind="done").request_id
    (line,) = (line for line in logs.splitlines() if f'request_id="{request_id}"' in line)
    assert f"operation_id={records[0].id} " in line and 'outcome="done"' in line
    stored = [list(model.objects.values()) for model in apps.get_app_config("reconcile").get_models()]
    assert SECRET not in json.dumps(stored, default=str)
    assert "ValueError at engine/test_privacy.py:" in stage_of(records[2]).last_error


def problems():
    return [message.id for message in checks.run_checks(tags=["reconcile"])]


@pytest.mark.parametrize(
    "live",
    [{"headers": {"Authorization": "Bearer sk_live_dummy"}}, {"auth": ("rk_live_dummy", "")}, {"live": True}],
)
def test_ext_7_a_live_key_is_refused_outside_production(live, new_account, configure, clock):
    account = new_account()
    operation = Operation("pay")
    provider = Provider("pay", account.url, dedupes_for=None, **live)
    operation.stage(
        lambda call: call.http.post("/refunds", json={"ref": "r"}), name="send", provider=provider
    )
    assert "reconcile.E010" not in problems()
    configure(ENVIRONMENT="staging")
    assert "reconcile.E010" in problems()
    record = operation.start("k")
    with pytest.raises(Refused, match="live key"):
        clock.settle(within=10)
    inline.run_due(record.id)
    assert (account.requests(), stage_of(record).attempts.count()) == ([], 0)


def test_unsafe_settings_are_refused(settings, configure):
    before = set(problems())
    provider = Provider("lax", "http://mail.example", dedupes_for=5, verify=False, deadline=4000)
    Operation("slow").stage(print, provider=provider)
    Operation("empty")
    settings.USE_TZ = False
    assert {check_id[-4:] for check_id in set(problems()) - before} == {
        "E009",
        "E011",
        "E012",
        "E013",
        "W001",
        "W002",
    }
    configure(ENVIROMENT="staging")
    assert "Did you mean 'ENVIRONMENT'" in checks.run_checks(tags=["reconcile"])[0].msg


@pytest.mark.parametrize(
    "options",
    [
        {"base_url": "https://sk_live_abcdef:@pay.example"},
        {"base_url": "https://pay.example/?key=sk_live_abcdef"},
        {"auth": httpx.BasicAuth("sk_live_abcdef", "")},
        {"secrets": "sk_live_abcdef"},
    ],
)
def test_ext_7_a_live_key_is_recognised_wherever_it_is_given(options):
    assert Provider("pay", dedupes_for=None, **options).live


@pytest.mark.parametrize("name", ["live", "prod-eu", "production2", "prd", "city", "eu-staging", ""])
def test_an_environment_that_may_be_production_is_refused(name, configure):
    configure(ENVIRONMENT=name)
    with pytest.raises(ImproperlyConfigured, match="could be either"):
        conf.options()


@pytest.mark.parametrize("name", ["Staging", "staging-eu", "dev2", "preview/41"])
def test_another_environment_may_have_a_suffix(name, configure):
    configure(ENVIRONMENT=name)
    assert not conf.options().production
