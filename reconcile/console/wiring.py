from reconcile.checks import check_section
from reconcile.console.options import options

check_section(options, "reconcile.E030")
