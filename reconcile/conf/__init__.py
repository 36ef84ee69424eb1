"""The `RECONCILE` setting. Each function gives one section, whose fields are its keys in lower case."""

from reconcile.conf import reader
from reconcile.conf.data import Retention, Statements
from reconcile.conf.general import Options
from reconcile.conf.people import Alerts, Approvals, Cases, channel_keys
from reconcile.conf.web import Api, Console, Metrics, Webhooks

SECTIONS = (
    "ALERTS",
    "API",
    "APPROVALS",
    "CASES",
    "CONSOLE",
    "METRICS",
    "RETENTION",
    "STATEMENTS",
    "WEBHOOKS",
)


def options() -> Options:
    """The keys that are in no section."""
    return reader.section("", Options, leave_out=SECTIONS)


def alerts() -> Alerts:
    return reader.section("ALERTS", Alerts, leave_out=channel_keys)


def api() -> Api:
    return reader.section("API", Api)


def approvals() -> Approvals:
    return reader.section("APPROVALS", Approvals)


def cases() -> Cases:
    return reader.section("CASES", Cases)


def console() -> Console:
    return reader.section("CONSOLE", Console)


def metrics() -> Metrics:
    return reader.section("METRICS", Metrics)


def retention() -> Retention:
    return reader.section("RETENTION", Retention)


def statements() -> Statements:
    return reader.section("STATEMENTS", Statements)


def webhooks() -> Webhooks:
    return reader.section("WEBHOOKS", Webhooks)
