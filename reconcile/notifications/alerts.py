"""Each alert is an operation of our own, so it is paced, retried and recorded like any other work.

Its input names the message. The words, a person's address and a channel's secrets are read when it is sent.
"""

from dataclasses import replace
from datetime import datetime
from functools import partial
from typing import Any

import httpx
from django.utils import translation
from django.utils.translation import gettext

from reconcile import Operation, Provider, Rejected, conf
from reconcile.cases.reasons import CALLS_HELD, severity_of
from reconcile.core import reasons, redaction, registry
from reconcile.core.calls import Call
from reconcile.core.identity import digest_of
from reconcile.core.reasons import _
from reconcile.core.states import State
from reconcile.db import clock
from reconcile.engine import wake
from reconcile.engine.listeners import StageChange
from reconcile.models.messages import ASKING_FOR_APPROVAL, INCIDENT_NEWS, Alert, Kind, Message
from reconcile.notifications import addresses, readers, wording
from reconcile.notifications.channels import Channel, Content
from reconcile.outcomes import Outcome
from reconcile.proposals import actions
from reconcile.providers.http import replies

Status = Alert.Status


def start(message: Message, channel: Channel, team: str = "", to: str = "") -> None:
    """`team` is whose setting gives the destination. `to` is one address of its EMAIL_TO."""
    alert = Alert(message=message, user=message.user, incident=message.incident, created_at=clock.now())
    alert.kind, alert.channel = message.kind, channel.name
    if message.user and not readers.address_of(message.user):
        alert.status = Status.UNDELIVERED
        alert.error, alert.error_code = reasons.dump(_("The user has no email address."))
    else:
        # After a restore an id can be used again, so the time tells two messages apart.
        key = _digest(message.id, message.created_at.timestamp(), team, to)
        input = {"message": message.id, "channel": channel.name, "team": team, **({"to": [to]} if to else {})}
        carrier = _of_the_hold() if _asks_to_end_a_hold(message) else operation(channel)
        alert.operation = carrier.start(key, input)
    alert.save()


def _asks_to_end_a_hold(message: Message) -> bool:
    if message.proposal:
        return message.proposal.action == actions.CONFIRM_RESTORE and message.kind in ASKING_FOR_APPROVAL
    return message.kind == Kind.HELD or (is_of_a_holds_incident(message) and message.kind != Kind.RESOLVED)


def is_of_a_holds_incident(message: Message) -> bool:
    return message.incident is not None and message.incident.reason == CALLS_HELD


def _digest(*parts: object) -> str:
    here = conf.options()
    return digest_of("/".join(map(str, (here.environment, here.namespace, *parts))))


def may_be_read(message: Message) -> bool:
    return not message.user or readers.inbox(message.user).filter(id=message.id).exists()


def _message_of(call: Call) -> Message | None:
    found = Message.objects.filter(id=call.input["message"])
    return found.select_related(*wording.RELATED).first()


def _is_wanted(call: Call) -> bool:
    """Its reader may have been erased or have lost access, and what it asks for may be done."""
    if "message" not in call.input:
        return True
    if not (message := _message_of(call)):
        return False
    is_current = Message.objects.filter(id=message.id).current().exists()
    # An incident's news is measured again when it is sent, and its resolution follows.
    outlasts_its_cause = message.kind in INCIDENT_NEWS and not is_of_a_holds_incident(message)
    return may_be_read(message) and (is_current or outlasts_its_cause)


def _send(channel: Channel | None, call: Call) -> Outcome:
    channel, team = channel or conf.channels().get(call.input["channel"]), call.input["team"]
    message = _message_of(call) if "message" in call.input else None
    reader = message.user if message else None
    if reader:
        destination: Any = list(filter(None, [readers.address_of(reader)]))
    else:
        destination = channel and call.input.get("to", conf.alerts().of(team, channel.setting))
    if not (channel and channel.is_on(destination)):
        gone = _("The channel is no longer set up for this team.")
        return Rejected(_("The user has no email address.") if reader else gone)
    with translation.override(readers.language_of(reader, team)):
        return channel.send(call, destination, _content(message) if message else _as_released(call.input))


def _content(message: Message) -> Content:
    readers.measure(message)  # It may have waited for a worker, or for the channel.
    content, options = wording.word(message), conf.options()
    where = "" if options.production else f" {options.environment}"
    link = addresses.outside(addresses.of_message(message), message.user)
    title = f"[Reconcile{where}] {content.title}"
    return replace(content, title=title, link=link, severity=_severity(message), thread=_thread(message))


def _severity(message: Message) -> str:
    if message.incident and message.kind in INCIDENT_NEWS:
        return severity_of(message.incident.reason, escalated=message.level > 1)
    return "critical" if message.kind == Kind.HELD else "info"


def _thread(message: Message) -> str:
    if message.incident:
        return _digest(message.incident.id, message.incident.opened_at.timestamp())
    if message.proposal:
        return _digest("proposal", message.proposal.id, message.proposal.created_at.timestamp())
    return _digest("hold", message.details.get("since") or message.created_at.timestamp())


def _as_released(input: dict[str, Any]) -> Content:
    """The first release kept the words in the input."""
    words = {name: input[name] for name in ("kind", "title", "text", "link", "team")}
    severity = "critical" if input["kind"] == Kind.ESCALATED else "error"
    return Content(**words, severity=severity, thread=input["incident"], action=gettext("Open the incident"))


def observe(changes: list[StageChange], now: datetime) -> None:
    """Keep each alert's status in step with the stage that delivers it."""
    for stage in (change.stage for change in changes if change.stage.is_urgent):
        alert = Alert.objects.filter(operation_id=stage.operation_id)
        if stage.state == State.DONE:
            alert.update(status=Status.DELIVERED, error="", error_code=None)
        elif stage.concern:
            alert.update(status=Status.UNDELIVERED, error=stage.last_error, error_code=stage.last_error_code)
        elif stage.state == State.CANCELLED:
            alert.filter(status=Status.SENDING).update(status=Status.DROPPED)
        else:
            continue
        wake.sweep()  # A resolution may be waiting for it.


class _AlertProvider(Provider):
    throttling_is_free = True

    def classify(self, error: Exception) -> Outcome | None:
        """Other work waits when its key is refused. An alert must end as undelivered, so that it is seen."""
        if isinstance(error, httpx.HTTPStatusError) and error.response.status_code == 401:
            return Rejected(replies.answered(401))
        return None


def operation(channel: Channel) -> Operation:
    return _declared(f"reconcile.alert.{channel.name}", channel)


def _of_the_hold() -> Operation:
    """The one operation that a restore's hold lets through, on whichever channel.

    It is safe because it carries no work, and only asks to end the hold, which `_is_wanted` checks just
    before each send. Any other alert in a backup may be stale, or may have been sent since, so those wait.
    """
    return _declared(registry.TELLS_OF_A_RESTORE, None)


def _declared(name: str, channel: Channel | None) -> Operation:
    if isinstance(declared := registry.latest(name), Operation):
        return declared
    provider = _AlertProvider(
        name,
        dedupes_for=channel.dedupes_for if channel else None,
        rate=channel.rate if channel else None,
        trip_after=None,  # Behind an open breaker, an alert would wait where nobody sees it.
        attempts=6,
        backoff=2,
        max_retry_after=300,
        trust_env=conf.alerts().trust_env,
        internal=True,
    )
    # The first release's workers know only version 1, and so leave alone an input that has no words.
    declared = Operation(name, version=2, reads=[1], masked=["to"], internal=True, urgent=True)
    declared.stage(partial(_send, channel), provider=provider, name="send")
    declared.still_wanted(_is_wanted)
    return declared


def declare() -> None:
    """Declare every channel, because one that is no longer set up may still have alerts to end."""
    for channel in conf.channels().values():
        for destination in conf.alerts().every(channel.setting):
            redaction.protect(*channel.secrets(destination))
        operation(channel)
    _of_the_hold()
