"""Email, Slack and PagerDuty, each an operation of the engine's own.

An alert's input names its team. The webhook URL or routing key is read from the settings when it is sent.
"""

import smtplib
from collections.abc import Callable
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

import httpx
from django.core import mail

from reconcile import Done, Operation, Provider, Rejected, Retry, conf
from reconcile.core import redaction, registry
from reconcile.core.calls import Call
from reconcile.outcomes import Outcome

_GONE = Rejected("The channel is no longer set up for this team.")


class _Channel(Provider):
    throttling_is_free = True

    def classify(self, error: Exception) -> Outcome | None:
        """Other work waits for a refused key. An alert must end as undelivered, where it is seen."""
        if isinstance(error, httpx.HTTPStatusError) and error.response.status_code == 401:
            return Rejected("The provider answered 401.")
        return None


def _email(call: Call) -> Outcome:
    alert = call.input
    if not alert["to"]:
        return Rejected("The owner has no email address, and EMAIL_TO is empty.")
    connection = mail.get_connection(timeout=call.time_left)
    try:
        connection.open()
    except OSError as error:
        return Retry(reason=f"No connection to the mail server was made: {type(error).__name__}.")
    try:
        body = "\n\n".join(filter(None, [alert["title"], alert["text"], alert["link"]]))
        sent = mail.EmailMessage(alert["title"], body, to=alert["to"], connection=connection).send()
    except smtplib.SMTPRecipientsRefused as refusal:
        return _refusal(min(code for code, _ in refusal.recipients.values()))
    except smtplib.SMTPResponseException as refusal:
        return _refusal(refusal.smtp_code)
    finally:
        with suppress(OSError):
            connection.close()
    return Done() if sent else Rejected("The mail backend did not take it.")


def _refusal(code: int) -> Outcome:
    reason = f"The mail server answered {code}."
    return Retry(reason=reason) if code < 500 else Rejected(reason)


def _slack(call: Call) -> Outcome:
    alert = call.input
    if not (url := conf.alerts().of(alert["team"], "SLACK_WEBHOOK_URL")):
        return _GONE
    text = (
        f"{alert['title']}\n{alert['text']}".replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    )
    call.http.post(url, json={"text": f"{text}\n<{alert['link']}>" if alert["link"] else text})
    return Done()


def _pagerduty(call: Call) -> Outcome:
    alert, stated = call.input, conf.alerts()
    if not (key := stated.of(alert["team"], "PAGERDUTY_ROUTING_KEY")):
        return _GONE
    event: dict[str, Any] = {"routing_key": key, "dedup_key": alert["incident"], "event_action": "resolve"}
    if alert["kind"] != "resolved":
        event["event_action"] = "trigger"
        event["payload"] = {
            "summary": alert["title"][:1024],
            "source": "reconcile",
            "severity": "critical" if alert["kind"] == "escalated" else "error",
            "group": alert["team"],
        }
        if alert["link"]:
            event["links"] = [{"href": alert["link"], "text": "Open the incident"}]
    call.http.post(stated.pagerduty_url, json=event)
    return Done()


# Each with the option that turns it on, and how long it knows a repeat. PagerDuty does by `dedup_key`.
_CHANNELS: dict[str, tuple[Callable[[Call], Outcome], str, float | None]] = {
    "email": (_email, "EMAIL_TO", None),
    "slack": (_slack, "SLACK_WEBHOOK_URL", None),
    "pagerduty": (_pagerduty, "PAGERDUTY_ROUTING_KEY", 3600),
}


def configured(team: str | None = None) -> list[str]:
    """The channels of one team, or of any."""
    stated = conf.alerts()
    return [
        name
        for name, (_, key, _) in _CHANNELS.items()
        if (stated.every(key) if team is None else stated.of(team, key)) or (name == "email" and stated.email)
    ]


def operation(channel: str) -> Operation:
    name = f"reconcile.alert.{channel}"
    if isinstance(known := registry.latest(name), Operation):
        return known
    send, _, dedupes_for = _CHANNELS[channel]
    # No breaker: an alert that cannot be sent must end as undelivered, not wait out of sight.
    provider = _Channel(
        name,
        dedupes_for=dedupes_for,
        rate="1/s" if channel == "slack" else None,  # All that an incoming webhook takes.
        trip_after=None,
        attempts=6,
        backoff=2,
        max_retry_after=300,
        trust_env=conf.alerts().trust_env,
        internal=True,
    )
    declared = Operation(name, masked=["to"], internal=True, urgent=True)
    declared.stage(send, provider=provider, name="send")
    return declared


def declare() -> None:
    stated = conf.alerts()
    for url in stated.every("SLACK_WEBHOOK_URL"):
        redaction.protect(url, urlsplit(url).path)
    redaction.protect(*stated.every("PAGERDUTY_ROUTING_KEY"))
    for channel in _CHANNELS:  # One that is no longer set up may still have alerts to end.
        operation(channel)
