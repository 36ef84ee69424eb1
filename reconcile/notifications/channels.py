"""The channels that carry alerts. To add one, write a subclass of `Channel` here: nothing else lists them.

Each channel is an internal operation, so an alert is retried and recorded like any other work.
"""

import html
import smtplib
from abc import ABC, abstractmethod
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

import django
import httpx
from django.core import mail

from reconcile import Done, Operation, Provider, Rejected, Retry, conf
from reconcile.conf.people import channel_keys, check_url
from reconcile.core import redaction, registry
from reconcile.core.calls import Call
from reconcile.core.reasons import _
from reconcile.outcomes import Outcome
from reconcile.providers.http import replies

CHANNELS: dict[str, "Channel"] = {}


class Channel(ABC):
    name: str  # It is stored with each alert, in at most 12 characters.
    setting: str  # The key of RECONCILE["ALERTS"], or of a team there, that turns it on and says where to.
    dedupes_for: float | None = None  # Seconds in which it ignores a repeat. Without, no timeout is retried.
    rate: str | None = None
    to_people: bool = False  # If true, `call.input["to"]` lists recipients, and it needs no destination.

    def __init_subclass__(cls) -> None:
        CHANNELS[cls.name] = cls()
        channel_keys[cls.setting] = CHANNELS[cls.name].check

    @abstractmethod
    def send(self, call: Call, destination: Any) -> Outcome:
        """`call.input` has `title`, `text`, `link`, `team`, `kind` (an `Alert.Kind`) and `incident`.

        The last is a digest that names the incident. `call.http` raises on any status but 2xx.
        """

    def check(self, destination: Any) -> None:
        """Raise `ValueError` if the setting is wrong. The message must leave out its value, a secret."""
        if not isinstance(destination, str):
            raise ValueError(f"{self.setting} must be text.")

    def secrets(self, destination: Any) -> list[str]:
        """What must never appear in a log or in stored evidence."""
        return [destination]

    def is_on(self, team: str) -> bool:
        return bool(conf.alerts().of(team, self.setting))

    def deliver(self, call: Call) -> Outcome:
        """The destination is read only now, so that it is never stored with the alert."""
        destination = conf.alerts().of(call.input["team"], self.setting)
        if destination or self.to_people:
            return self.send(call, destination)
        return Rejected(_("The channel is no longer set up for this team."))


class Email(Channel):
    name, setting, to_people = "email", "EMAIL_TO", True

    def send(self, call: Call, destination: Any) -> Outcome:
        alert = call.input
        if not alert["to"]:
            return Rejected(_("The owner has no email address, and EMAIL_TO is empty."))
        connection: Any = mail.mailers.default if django.VERSION >= (6, 1) else mail.get_connection()
        connection.timeout = call.time_left
        try:
            connection.open()
        except OSError as error:
            reason = _("No connection to the mail server was made: %(error)s.", error=type(error).__name__)
            return Retry(reason=reason)
        try:
            body = "\n\n".join(filter(None, [alert["title"], alert["text"], alert["link"]]))
            sent = connection.send_messages([mail.EmailMessage(alert["title"], body, to=alert["to"])])
        except smtplib.SMTPRecipientsRefused as refusal:
            return self._refused(min(code for code, _ in refusal.recipients.values()))
        except smtplib.SMTPResponseException as refusal:
            return self._refused(refusal.smtp_code)
        finally:
            with suppress(OSError):
                connection.close()
        return Done() if sent else Rejected(_("The mail backend did not take it."))

    def _refused(self, code: int) -> Outcome:
        reason = _("The mail server answered %(status)s.", status=code)
        return Retry(reason=reason) if code < 500 else Rejected(reason)

    def check(self, destination: Any) -> None:
        if destination and not isinstance(destination, list | tuple):
            raise ValueError("EMAIL_TO must be a list of addresses.")

    def secrets(self, destination: Any) -> list[str]:
        return []

    def is_on(self, team: str) -> bool:
        return conf.alerts().email or super().is_on(team)


class Slack(Channel):
    name, setting = "slack", "SLACK_WEBHOOK_URL"
    rate = "1/s"  # An incoming webhook takes no more.

    def send(self, call: Call, destination: str) -> Outcome:
        alert = call.input
        text = html.escape(f"{alert['title']}\n{alert['text']}", quote=False)
        call.http.post(destination, json={"text": f"{text}\n<{alert['link']}>" if alert["link"] else text})
        return Done()

    def check(self, destination: Any) -> None:
        if destination != "":
            check_url(destination, self.setting)

    def secrets(self, destination: str) -> list[str]:
        return [destination, urlsplit(destination).path]


class PagerDuty(Channel):
    name, setting = "pagerduty", "PAGERDUTY_ROUTING_KEY"
    dedupes_for = 3600  # By `dedup_key`.

    def send(self, call: Call, destination: str) -> Outcome:
        alert = call.input
        event = {"routing_key": destination, "dedup_key": alert["incident"], "event_action": "resolve"}
        if alert["kind"] != "resolved":
            event["event_action"] = "trigger"
            event["payload"] = {
                "summary": alert["title"][:1024],
                "source": "reconcile",
                "severity": alert.get("severity")
                or ("critical" if alert["kind"] == "escalated" else "error"),
                "group": alert["team"],
            }
            if alert["link"]:
                event["links"] = [{"href": alert["link"], "text": "Open the incident"}]
        call.http.post(conf.alerts().pagerduty_url, json=event)
        return Done()


class _AlertProvider(Provider):
    throttling_is_free = True

    def classify(self, error: Exception) -> Outcome | None:
        """Other work waits when its key is refused. An alert must end as undelivered, so that it is seen."""
        if isinstance(error, httpx.HTTPStatusError) and error.response.status_code == 401:
            return Rejected(replies.answered(401))
        return None


def operation(channel_name: str) -> Operation:
    name, channel = f"reconcile.alert.{channel_name}", CHANNELS[channel_name]
    if isinstance(declared := registry.latest(name), Operation):
        return declared
    provider = _AlertProvider(
        name,
        dedupes_for=channel.dedupes_for,
        rate=channel.rate,
        trip_after=None,  # Behind an open breaker, an alert would wait where nobody sees it.
        attempts=6,
        backoff=2,
        max_retry_after=300,
        trust_env=conf.alerts().trust_env,
        internal=True,
    )
    declared = Operation(name, masked=["to"], internal=True, urgent=True)
    declared.stage(channel.deliver, provider=provider, name="send")
    return declared


def declare() -> None:
    """Declare every channel, because one that is no longer set up may still have alerts to end."""
    for channel in CHANNELS.values():
        for destination in conf.alerts().every(channel.setting):
            redaction.protect(*channel.secrets(destination))
        operation(channel.name)
