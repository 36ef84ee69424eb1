"""A week of reminders for the charts to show. Each is really sent to the sandbox, under a clock set back."""

import random

from django.contrib.auth.models import User
from django.utils.translation import gettext_noop

from operations.providers import outcome_of
from reconcile import Absent, Account, Call, Operation, Outcome, Provider
from reconcile.cases import triage
from reconcile.models.cases import Case
from reconcile.proposals import closing
from reconcile.site.conf import settings
from reconcile.site.demo.faults import MERCHANT, OTHER_MERCHANT, account
from reconcile.testing.clock import skipping
from reconcile.worker import inline

HOUR = 3600
# How many hours ago each was sent. They are closer together towards the end, so that every period has some.
HOURS_AGO = [*range(160, 24, -8), *range(23, 1, -2), *(minutes / 60 for minutes in range(52, 0, -6))]
FAULTS = ["", "reject", "drop_reply", "", "rate_limit", "drop_reply", "reject", "", ""]

sms = Provider(
    "customer-sms",
    f"{settings.DEMO['sandbox']}/sms",
    accounts=lambda tenant: Account(f"acct_{tenant}"),
    dedupes_for=None,
    lookup_lag=0,
    lookup_after=[5],
    backoff=5,
)
reminder = Operation("reminder", team="marketing", masked=["to"])


@reminder.stage(provider=sms, recipient="to", description=gettext_noop("Text the reminder"))
def text(call: Call) -> Outcome:
    return outcome_of(call.http.post("/messages", json={"ref": call.reference, **call.input}).json())


@text.lookup
def find_text(call: Call) -> Outcome | list[Outcome]:
    found = call.http.get("/messages", params={"ref": call.reference}).json()["messages"]
    return [outcome_of(message) for message in found] or Absent()


def run() -> None:
    """Only in a new demo, and before any other process starts, since the clock is this process's alone."""
    if reminder.records().exists():
        return
    chance, on_call = random.Random(42), User.objects.get(username="on-call")
    with skipping() as clock:
        for number, hours in enumerate(HOURS_AGO):
            clock.skipped = -hours * HOUR
            if hours > 0.3 and (fault := FAULTS[number % len(FAULTS)]):
                account("sms").script(fault)
            for _ in range(chance.choice((1, 1, 1, 2, 3))):
                key, tenant = f"T-{chance.randrange(10**5, 10**6)}", chance.choice((MERCHANT, OTHER_MERCHANT))
                record = reminder.start(key, {"to": f"+44 7700 900{number:03}"}, tenant)
                inline.run_due(record.id, wait=10)
            if cases := list(Case.objects.open().filter(operation_name=reminder.name)):
                room = hours * HOUR / 30 if hours < 2 else HOUR / 2
                clock.sleep(chance.uniform(0.2, 0.6) * room)
                triage.acknowledge(on_call, cases)
                clock.sleep(chance.uniform(0.5, 2) * room)
                closing.close_cases(on_call, cases, "The number is not in use.")
