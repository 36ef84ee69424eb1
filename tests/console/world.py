"""A small shop in trouble. Its cases come from running operations against the sandbox's faults."""

from django.contrib.auth.models import User

from reconcile import Absent, Operation, Provider
from reconcile.access import roles
from reconcile.cases import findings, teams
from reconcile.db import clock
from reconcile.models import Stage
from reconcile.models.cases import Case
from reconcile.proposals import proposing
from reconcile.worker import heartbeat
from tests.support import outcome_of

ROLES = ("operator", "on-call", "approver", "read-only", "administrator")
PATIENCE = {"attempts": 2, "backoff": 0.01, "lookup_after": [0.01], "trip_after": None, "deadline": 30}
CARD = "4000056655665556"


def _send(call):
    return outcome_of(call.http.post("/messages", json={"ref": call.reference, **call.input}).json())


def _find(call):
    found = call.http.get("/messages", params={"ref": call.reference}).json()["messages"]
    return [outcome_of(message) for message in found] or Absent()


class World:
    def __init__(self, new_account, moved_clock):
        self.clock = moved_clock
        self.accounts = {name: new_account() for name in ("mailer", "storage", "payments", "bank")}
        self.mailer, self.storage, self.payments, self.bank = self.accounts.values()
        self._declare()
        self.users = {role: roles.give(User.objects.create_user(role), role) for role in ROLES}
        self.users["outsider"] = roles.give(User.objects.create_user("outsider"), *ROLES)
        roles.set_tenants(self.users["administrator"], self.users["outsider"], ["globex"])
        self.users["no role"] = User.objects.create_user("customer")
        self.team = teams.set_up("payments", on_call=self.users["on-call"], members=[self.users["operator"]])
        for team in teams.all_teams():
            teams.set_up(team.name, on_call=self.users["on-call"])

    def _declare(self):
        providers = {
            name: Provider(
                {"payments": "cards", "storage": "files"}.get(name, name),
                account.url,
                dedupes_for=None,
                lookup_lag=None if name == "bank" else 0,
                dashboard=f"https://{name}.example.com/{{provider_ref}}",
                **PATIENCE,
            )
            for name, account in self.accounts.items()
        }
        money = {"amount": "amount", "currency": "currency", "recipient": "to"}
        self.receipt = Operation("receipt", "messaging")
        self.receipt.stage(_send, name="notify", provider=providers["mailer"], recipient="to").lookup(_find)
        self.payout = Operation("payout", "payments", masked=["card"])
        self.payout.stage(_send, name="pay", provider=providers["bank"], **money)
        self.charge = Operation("charge", "payments", masked=["card"])
        self.charge.stage(_send, name="charge", provider=providers["payments"], **money).lookup(_find)
        self.order = Operation("order", "payments", amendable=["to"])
        self.order.stage(_send, name="ship", provider=providers["mailer"]).undo(_send)
        self.report = Operation("report", "messaging", runbook="https://wiki.example.com/report")
        for name, after in {"file": [], "completion": ["file"], "download": ["completion"]}.items():
            self.report.stage(_send, name=name, provider=providers["storage"], after=after).lookup(_find)
        self.report.stage(_send, name="notify", provider=providers["mailer"], after="download").lookup(_find)

    def settle(self):
        self.clock.settle(within=60)

    def half_done_report(self, key="R-42", tenant="acme"):
        """The file is there, completion and download are missing, and the notice was only accepted."""
        references = {name: f"{key}-{name}" for name in self.report.stages}
        self.storage.plant("messages", references["file"], status="delivered")
        self.mailer.plant("messages", references["notify"], status="accepted")
        record = self.report.adopt(key, {"to": "buyer@example.com", "month": "2026-11"}, references, tenant)
        self.settle()
        return record

    def exhausted(self, keys, tenant="acme"):
        self.mailer.script("rate_limit", retry_after="0", times=None)
        records = [self.receipt.start(key, {"to": f"{key}@example.com"}, tenant) for key in keys]
        self.settle()
        self.mailer.clear_script()
        return records

    def unknown_payout(
        self, key="P-7", amount=125_000, currency="USD", tenant="acme", to="seller@example.com"
    ):
        self.bank.script("drop_reply")
        record = self.payout.start(
            key, {"amount": amount, "currency": currency, "to": to, "card": CARD}, tenant
        )
        self.settle()
        return record

    def wrong_charge(self, key="C-19", tenant="acme"):
        self.payments.plant("messages", key, status="delivered", amount=50_000, currency="JPY")
        given = {"amount": 500, "currency": "JPY", "to": "buyer@example.com", "card": CARD}
        record = self.charge.adopt(key, given, {"charge": key}, tenant)
        self.settle()
        return record

    def finding(self, key="row-17", tenant="acme", summary="The statement has a charge that we never made."):
        about = {
            "tenant": tenant,
            "team": "payments",
            "provider": "cards",
            "amount": 4_990,
            "currency": "EUR",
        }
        return findings.open_many([findings.Finding(key, "only_at_provider", summary, **about)])[0]

    def proposed(self, *records, **options):
        stages = Stage.objects.filter(operation__in=records).exclude(concern="")
        return proposing.propose(self.users["operator"], stages, **options)

    def case_of(self, record, stage=None):
        found = Case.objects.filter(operation=record).order_by("id")
        return (found.filter(stage_name=stage) if stage else found).first()

    def now(self):
        return clock.now()

    def at_work(self):
        for lane in ("interactive", "bulk"):
            heartbeat.beat(lane, swept=True, alive_for=3600)
