from reconcile.engine import hooks
from reconcile.upkeep import watch

hooks.before_claims.append(watch.check)
hooks.sweeps.append(watch.check)
