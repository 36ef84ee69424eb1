"""For commands that need no set-up. They read no configuration and leave nothing behind."""

from reconcile.site.configuration import site_settings
from reconcile.site.environment import Environment

globals().update(site_settings(Environment({}, with_file=False), keeps_data=False))
