from reconcile.checks import check_section
from reconcile.engine import hooks
from reconcile.webhooks.matching import match_events
from reconcile.webhooks.options import options

check_section(options, "reconcile.E040")
hooks.sweeps.append(match_events)
