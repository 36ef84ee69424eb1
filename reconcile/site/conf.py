"""Django's settings, untyped: the site's own are not in the project that the type checker reads."""

from typing import Any

from django import conf

settings: Any = conf.settings
