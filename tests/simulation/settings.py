from tests.settings import *  # noqa: F403

DATABASES = {"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}}
RECONCILE = {"LEASE_GRACE": 5, "NO_WORKER_AFTER": 10**9}
