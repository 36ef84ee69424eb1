"""PagerDuty's Events API v2. It wakes people, so it carries only trouble and the end of it."""

from typing import Any

from reconcile import conf
from reconcile.core.calls import Call
from reconcile.models.messages import Kind
from reconcile.notifications.channels.base import Channel, Content
from reconcile.outcomes import Done, Outcome

_TROUBLE = (Kind.OPENED, Kind.ESCALATED, Kind.HELD)


class PagerDuty(Channel):
    name, setting, label = "pagerduty", "PAGERDUTY_ROUTING_KEY", "PagerDuty"
    kinds = (*_TROUBLE, Kind.RESOLVED, Kind.RESUMED)
    dedupes_for = 3600  # By `dedup_key`.

    def send(self, call: Call, destination: str, content: Content) -> Outcome:
        event: dict[str, Any] = {"routing_key": destination, "dedup_key": content.thread}
        event["event_action"] = "trigger" if content.kind in _TROUBLE else "resolve"
        if content.kind in _TROUBLE:
            event["payload"] = {
                "summary": content.title[:1024],
                "source": "reconcile",
                "severity": content.severity,
                "group": content.team,
            }
            if content.link:
                event["links"] = [{"href": content.link, "text": content.action}]
        call.http.post(conf.alerts().pagerduty_url, json=event)
        return Done()
