"""The `RECONCILE` setting. Each function gives one section, whose fields are its keys in lower case."""

from reconcile.conf import people, queues, reader
from reconcile.conf.data import Failover, Retention, Statements
from reconcile.conf.general import Options
from reconcile.conf.people import Alerts, Approvals, Cases
from reconcile.conf.web import Api, Console, Metrics, Webhooks

alerts = reader.section("ALERTS", Alerts, leave_out=people.channel_keys)
channels = people.channels
api = reader.section("API", Api)
approvals = reader.section("APPROVALS", Approvals)
cases = reader.section("CASES", Cases)
console = reader.section("CONSOLE", Console)
failover = reader.section("FAILOVER", Failover)
metrics = reader.section("METRICS", Metrics)
retention = reader.section("RETENTION", Retention)
statements = reader.section("STATEMENTS", Statements)
webhooks = reader.section("WEBHOOKS", Webhooks)

SECTIONS = tuple(reader.sections)
options = reader.section("", Options, leave_out=lambda: (*SECTIONS, *queues.KEYS))  # Keys in no section.
watching = reader.keys(queues.Watching)
