from reconcile.engine import hooks
from reconcile.webhooks.matching import match_events

hooks.sweeps.append(match_events)
