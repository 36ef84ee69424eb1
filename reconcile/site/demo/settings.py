"""The site with the production approval policy, sandbox providers and short waits."""

import json

from reconcile.site.configuration import site_settings
from reconcile.site.environment import DEMO_FILE, Environment, data_folder

DEMO_DATA = data_folder()
DEMO = json.loads((DEMO_DATA / DEMO_FILE).read_text())

_site = site_settings(Environment({"RECONCILE_DATA": str(DEMO_DATA)}, with_file=False))
_site["LOGGING"]["handlers"]["stderr"].update({"class": "logging.FileHandler", "filename": DEMO_DATA / "log"})
globals().update(_site)

ROOT_URLCONF = "reconcile.site.demo.urls"
LOGIN_REDIRECT_URL = "demo:tour"
SESSION_COOKIE_NAME = "reconcile_demo"  # Cookies ignore ports, and another site may be on loopback.
PASSWORD_HASHERS = ["reconcile.site.demo.hashers.QuickHasher"]
STORAGES = {
    "default": {"BACKEND": "django.core.files.storage.FileSystemStorage"},
    "exports": {"BACKEND": "reconcile.site.demo.storage.FaultyStorage"},
    "staticfiles": {"BACKEND": "django.contrib.staticfiles.storage.StaticFilesStorage"},
}
RECONCILE = {
    "ENVIRONMENT": "production",
    "NAMESPACE": "demo",
    "BASE_URL": DEMO["url"],
    "LEASE_GRACE": 1,
    "POLL_INTERVAL": 1,
    "SWEEP_INTERVAL": 1,
    "CONSOLE": {"REFRESH_EVERY": 2},
    "WATCH": ["django_q"],
    "WATCH_TASKS": {"*.renewals.*": {"tenant": "customer", "masked": ["card"]}},
}
# It never delivers a message again, so the killed job waits for the visitor.
Q_CLUSTER = {"orm": "default", "workers": 1, "poll": 0.5, "timeout": 300, "retry": 10**9, "scheduler": False}

_quick = {"read_timeout": 3, "deadline": 4, "attempts": 3, "backoff": 0.2, "lookup_after": [1, 2, 4]}
OPERATIONS = {
    "MAIL": {**_quick, "base_url": f"{DEMO['sandbox']}/mail", "lookup_lag": 1},
    "PAYMENTS": {**_quick, "base_url": f"{DEMO['sandbox']}/payments", "lookup": False},
    **{
        name.upper(): {**_quick, "base_url": f"{DEMO['sandbox']}/{name}", "lookup_lag": 1}
        for name in ("warehouse", "cards", "carrier")
    },
    "STORAGE": {**_quick, "deadline": 6, "attempts": 5, "backoff": 1},
    "EXPORT_RATE": "60/m",
}
