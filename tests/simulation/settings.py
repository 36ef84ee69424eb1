from tests.settings import *  # noqa: F403

DATABASES = {
    "default": {
        "ENGINE": "django.db.backends.sqlite3",
        "NAME": ":memory:",
        "OPTIONS": {"cached_statements": 2000},
    }
}
RECONCILE = {"LEASE_GRACE": 5, "NO_WORKER_AFTER": 10**9}
