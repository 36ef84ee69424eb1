"""Refunds sent to a sandbox provider that can neither look up nor deduplicate."""

import io
import json
from datetime import UTC, datetime

from django.core.management import call_command

from reconcile.models import Evidence, OperationRecord, Stage
from reconcile.models.cases import Case
from reconcile.models.proposals import Proposal
from reconcile.models.statements import Statement
from reconcile.statements.finder import Scope
from reconcile.statements.matching import Match
from reconcile.tabular import Reader
from tests.statements.files import HEADER, as_csv
from tests.support import stage_of


class Shop:
    def __init__(self, operation, account, clock, save):
        self.operation, self.account, self.clock, self.save = operation, account, clock, save
        self.provider = "refunds"

    def refund(self, key, fault=None, amount=1000, tenant=None):
        if fault:
            self.account.script(fault)
        record = self.operation.start(key, {"amount": amount, "currency": "EUR"}, tenant)
        self.clock.settle(within=60)
        return stage_of(record)

    def stage(self, key, tenant=None):
        return stage_of(self.operation.get(key, tenant))

    def row(self, stage=None, hours=0, **cells):
        """The row that the provider would write for the stage, with some cells changed."""
        effects = self.account.effects(stage.reference) if stage else []
        usual = {
            "reference": stage.reference if stage else "",
            "provider_ref": effects[0]["id"] if effects else "",
            "status": "succeeded",
            "amount": f"{stage.amount / 100:.2f}" if stage else "10.00",
            "currency": "EUR",
            "date": datetime.fromtimestamp(self.clock.time() + hours * 3600, UTC).isoformat(),
        }
        return list((usual | cells).values())

    def edges(self):
        """Two rows that stretch the file's period to a day on either side of now."""
        return [self.row(hours=hours, status="failed", provider_ref=f"edge{hours}") for hours in (-24, 24)]

    def file(self, *rows):
        return self.save(as_csv([HEADER.split(","), *rows]))

    def lines(self, *rows, **scope):
        with Match(Reader(self.file(*rows)), Scope("refunds", **scope)) as match:
            assert all(total["ties_out"] for total in match.run().summary()["totals"].values())
            return list(match.rows())

    def verdicts(self, *rows, **scope):
        return [line.verdict for line in self.lines(*rows, **scope)]

    def match(self, path, *arguments):
        return json.loads(command("match", path, "--provider", self.provider, "--json", *arguments))

    def apply(self, *rows):
        return self.match(self.file(*rows), "--apply")


def command(*arguments):
    out = io.StringIO()
    call_command("reconcile", "statement", *map(str, arguments), stdout=out)
    return out.getvalue()


def everything():
    """Every row that a statement could change."""
    models = (OperationRecord, Stage, Evidence, Case, Proposal, Statement)
    return [list(model.objects.order_by("id").values()) for model in models]


def open_cases():
    cases = Case.objects.open().values_list("operation__key", "reason")
    return sorted((key or "", reason) for key, reason in cases)
