from reconcile.checks import check_section
from reconcile.monitoring.options import options

check_section(options, "reconcile.E050")
