"""The example in docs/examples/node, against the live API, a worker and the sandbox."""

import os
import shutil
import signal
import subprocess

import httpx
import pytest
from django.conf import settings

from reconcile.remote import declarations
from reconcile.testing.postgres import free_port
from reconcile.testing.proxy import HttpProxy
from tests.api.conftest import SECRET, Caller
from tests.support import stage_of, wait_for, wait_for_state

EXAMPLE = settings.ROOT / "docs/examples/node"
IBAN = "DE02120300000000202051"


class Payouts:
    def __init__(self, api_url, bank, port):
        self.bank, self.port, self.processes = bank, port, []
        self.environment = {
            **os.environ,
            "RECONCILE_API": f"{api_url}/ops/api/v1",
            "RECONCILE_TOKEN": Caller(["start", "work"], ["payout"]).secret,
            "BANK_URL": bank.url,
        }

    def node(self, *arguments):
        command = ["node", EXAMPLE / "payouts.mjs", *map(str, arguments)]
        self.processes.append(
            subprocess.Popen(command, env=self.environment, stdout=subprocess.PIPE, text=True)
        )
        return self.processes[-1]

    def serve(self):
        assert self.node("serve", self.port).stdout.readline().startswith("Listening")

    def pay(self):
        return self.node("pay", "invoice-7", 1250, IBAN)


@pytest.fixture
def payouts(live_server, new_account, workers, monkeypatch):
    if not shutil.which("node"):
        pytest.skip("needs node")
    port = free_port()
    monkeypatch.setenv("PAYOUT_SERVICE_URL", f"http://127.0.0.1:{port}")
    monkeypatch.setenv("PAYOUT_CALLBACK_SECRET", SECRET)
    with HttpProxy(live_server.url) as proxy:
        made = Payouts(proxy.url, new_account(), port)
        (made.operation,), made.proxy = declarations.load(EXAMPLE / "operations.toml"), proxy
        yield made
        for process in made.processes:
            process.kill()
            process.wait()
            process.stdout.close()
        workers.stop_all()


@pytest.mark.long
def test_job_t2_a_node_script_killed_before_its_report_is_settled_by_its_lookup_callback(payouts, workers):
    payouts.proxy.script("drop_request", path="/outcome", times=None)
    script = payouts.pay()
    wait_for(lambda: any("/outcome" in each.path for each in payouts.proxy.requests()), "the call to be over")
    script.send_signal(signal.SIGKILL)
    assert script.wait() == -signal.SIGKILL
    record = payouts.operation.get("invoice-7")
    assert (stage_of(record).state, len(payouts.bank.effects())) == ("sending", 1)

    payouts.serve()
    workers.start("--lane", "interactive", env={"RECONCILE_OPERATIONS": str(EXAMPLE / "operations.toml")})
    stage = wait_for_state(record, "done")
    history = list(stage.evidence.order_by("id").values_list("source", "kind", "state_after"))
    assert (history[0], history[-1]) == (("engine", "lapsed", "unknown"), ("lookup", "done", "done"))
    assert payouts.pay().communicate()[0] == "done\n"
    (effect,) = payouts.bank.effects()
    assert (effect["ref"], effect["id"], effect["amount"]) == (stage.reference, stage.provider_ref, 1250)


def test_the_example_sends_nothing_on_a_claim_whose_reply_was_lost(payouts):
    payouts.proxy.script("drop_reply", path="/claim")
    assert payouts.pay().communicate()[0] == "sending\n"
    assert payouts.bank.requests() == []


def test_the_example_polls_for_its_retry_and_refuses_a_forged_callback(payouts):
    payouts.bank.script("rate_limit")
    assert payouts.pay().communicate()[0] == "ready\n"
    payouts.serve()
    forged = {
        "type": "stage.redo",
        "data": {"step": "send", "reference": "x", "seconds_left": 9, "input": {}},
    }
    assert httpx.post(f"http://127.0.0.1:{payouts.port}/", json=forged, trust_env=False).status_code == 401
    wait_for_state(payouts.operation.get("invoice-7"), "done")
    assert len(payouts.bank.effects()) == 1
