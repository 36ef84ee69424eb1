"""The standalone site. To go further than its environment allows, import * from here and change the rest."""

from reconcile.site.configuration import site_settings
from reconcile.site.environment import Environment

globals().update(site_settings(Environment()))
