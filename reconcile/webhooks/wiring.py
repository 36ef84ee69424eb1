from reconcile.checks import check_section
from reconcile.engine import listeners
from reconcile.webhooks.matching import match_events
from reconcile.webhooks.options import options
from reconcile.webhooks.unread import reports_about

check_section(options, "reconcile.E040")
listeners.sweeps.append(match_events)
listeners.unread.append(reports_about)
