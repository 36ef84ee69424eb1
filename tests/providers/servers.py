"""Servers that others wrote, each on loopback alone."""

import itertools
import json
import shutil
import subprocess
import sys
from dataclasses import dataclass

import boto3
import httpx
import psutil
import pytest
from aiosmtpd.controller import Controller
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError
from django.conf import settings

from reconcile.testing.postgres import free_port
from tests.support import wait_for

S3_KEYS = {"access_key": "test-access-key", "secret_key": "test-secret-key", "region": "us-east-1"}
_buckets = itertools.count()


def assert_on_loopback(process):
    listening = [each for each in psutil.Process(process.pid).net_connections() if each.status == "LISTEN"]
    assert {each.laddr.ip for each in listening} == {"127.0.0.1"}


@dataclass
class Weed:
    url: str
    client: object

    def bucket(self):
        """Makes a bucket, and returns the arguments of an `S3` provider for it."""
        name = f"bucket-{next(_buckets)}"
        self.client.create_bucket(Bucket=name)
        return {
            "bucket": name,
            "endpoint": self.url,
            "conditional_writes": True,
            "consistent": True,
            **S3_KEYS,
        }

    def keys(self, bucket):
        return [each["Key"] for each in self.client.list_objects_v2(Bucket=bucket).get("Contents", [])]

    def content(self, bucket, key):
        return self.client.get_object(Bucket=bucket, Key=key)["Body"].read()

    def takes_writes(self):
        try:
            if not self.client.list_buckets()["Buckets"]:
                self.client.create_bucket(Bucket="first")
            return self.client.put_object(Bucket="first", Key="probe", Body=b"x" * 5000)
        except (BotoCoreError, ClientError):
            return False


_weed = []


@pytest.fixture(scope="session")
def weed(tmp_path_factory):
    """SeaweedFS. Each conftest that imports this fixture gets the same server."""
    if _weed:
        yield _weed[0]
        return
    if not shutil.which("weed"):
        pytest.skip("needs weed (SeaweedFS)")
    folder = tmp_path_factory.mktemp("weed")
    keys = {"accessKey": S3_KEYS["access_key"], "secretKey": S3_KEYS["secret_key"]}
    identity = {"name": "tests", "credentials": [keys], "actions": ["Admin", "Read", "Write", "List"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    names = [f"{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]
    ports = set()
    while len(ports) < len(names):
        ports.add(free_port())
    flags = {
        **dict(zip(names, ports, strict=True)),
        **dict.fromkeys(["ip", "ip.bind", "s3.ip.bind"], "127.0.0.1"),
        "dir": ".",
        "s3": "true",
        "s3.config": "s3.json",
        "s3.port.iceberg": 0,
        "filer.localSocket": "filer.sock",
        "s3.localSocket": "s3.sock",
        "master.telemetry": "false",
        "master.electionTimeout": "1s",
        "master.volumeSizeLimitMB": 256,
        "volume.max": 2000,
        "volume.minFreeSpace": 0,
    }
    with open(folder / "weed.log", "w") as log:
        command = ["weed", "server", *(f"-{name}={value}" for name, value in flags.items())]
        process = subprocess.Popen(command, cwd=folder, stdout=log, stderr=log)
    try:
        url = f"http://127.0.0.1:{flags['s3.port']}"
        config = Config(
            retries={"total_max_attempts": 1},
            request_checksum_calculation="when_required",
            defaults_mode="legacy",
            proxies={},
        )
        session = boto3.Session(S3_KEYS["access_key"], S3_KEYS["secret_key"], region_name=S3_KEYS["region"])
        server = Weed(url, session.client("s3", endpoint_url=url, config=config))
        wait_for(lambda: process.poll() is not None or server.takes_writes(), "SeaweedFS", timeout=120)
        assert process.poll() is None, (folder / "weed.log").read_text()[-2000:]
        assert_on_loopback(process)
        _weed.append(server)
        yield server
    finally:
        _weed.clear()
        process.kill()
        process.wait()


class LocalStripe:
    key = "sk_test_dummy"

    def __init__(self, url):
        self.url = url
        self.api = httpx.Client(base_url=f"{url}/v1", auth=(self.key, ""), trust_env=False, timeout=60)

    def make(self, kind, **fields):
        return self.api.post(f"/{kind}", data=fields).raise_for_status().json()

    def all(self, kind, **filters):
        return self.api.get(f"/{kind}", params={"limit": 10_000, **filters}).raise_for_status().json()["data"]

    def card(self, number="4242424242424242"):
        card = {"card[number]": number, "card[exp_month]": 12, "card[exp_year]": 2040, "card[cvc]": 123}
        return self.make("payment_methods", type="card", **card)["id"]

    def payment(self, amount=10_000, currency="eur"):
        fields = {"amount": amount, "currency": currency, "payment_method": self.card(), "confirm": "true"}
        return self.make("payment_intents", **fields)["id"]

    def answers(self):
        try:
            return self.api.get("/refunds").is_success
        except httpx.TransportError:
            return False


@pytest.fixture(scope="session")
def localstripe():
    port = free_port()
    command = [sys.executable, "-m", "tests.providers.serve_localstripe", str(port)]
    with subprocess.Popen(command, cwd=settings.ROOT) as process:
        try:
            server = LocalStripe(f"http://127.0.0.1:{port}")
            wait_for(server.answers, "localstripe")
            assert_on_loopback(process)
            yield server
        finally:
            process.kill()


class Mailbox:
    """An aiosmtpd handler. `replies` has an answer for a recipient, or for "DATA", to give once."""

    def __init__(self):
        self.mails, self.replies = [], {}

    async def handle_RCPT(self, server, session, envelope, address, options):
        if reply := self.replies.pop(address, None):
            return reply
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, server, session, envelope):
        if reply := self.replies.pop("DATA", None):
            return reply
        self.mails.append(envelope)
        return "250 2.0.0 Ok: queued as 4XyZ12"


@pytest.fixture
def start_smtpd():
    started = []

    def start(**options):
        mailbox = Mailbox()
        mailbox.port = free_port()
        started.append(
            Controller(
                mailbox, "127.0.0.1", mailbox.port, ready_timeout=60, server_hostname="localhost", **options
            )
        )
        started[-1].start()
        return mailbox

    yield start
    for controller in started:
        controller.stop()


@pytest.fixture
def smtpd(start_smtpd):
    return start_smtpd()
