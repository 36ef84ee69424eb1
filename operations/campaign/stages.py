"""One notice to one recipient of a campaign."""

from django.utils.translation import gettext_noop

from operations.providers import mail
from reconcile import Call, Operation, Outcome

campaign = Operation(
    "campaign",
    team="marketing",
    lane="bulk",
    masked=["to"],
    samples=[{"to": "buyer@example.com", "subject": "Spring sale", "text": "It starts on Monday."}],
)


@campaign.stage(provider=mail, recipient="to", description=gettext_noop("Email the notice"))
def notify(call: Call) -> Outcome:
    return mail.send(call, "messages", **call.input)


@notify.lookup
def find_notice(call: Call) -> Outcome | list[Outcome]:
    return mail.find(call, "messages")
