"""A host project. DATABASE_URL selects PostgreSQL; processes that tests start get the test database there."""

import gc
import json
import os
import tempfile
from pathlib import Path

import dj_database_url
import django

gc.set_threshold(50_000)  # The default spends a tenth of the suite's time collecting.

ROOT = Path(__file__).resolve().parent.parent
_scratch = Path(tempfile.gettempdir()) / f"reconcile-test-{os.getpid()}"

SECRET_KEY = "only-for-tests"
ALLOWED_HOSTS = ["testserver", "localhost", "127.0.0.1"]
USE_TZ = True
TIME_ZONE = "UTC"
ROOT_URLCONF = "tests.urls"
STATIC_URL = "/static/"
MEDIA_ROOT = os.environ.get("TEST_MEDIA_ROOT", f"{_scratch}-media")
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]

_database = dj_database_url.config(default=f"sqlite:///{_scratch}.sqlite3")
_sqlite = "sqlite" in _database["ENGINE"]
_database["TEST"] = {"NAME": f"{_scratch}.sqlite3" if _sqlite else f"reconcile_test_{os.getpid()}"}
if _sqlite:
    _pragmas = (
        "PRAGMA synchronous = NORMAL",  # Tests kill processes, not the machine, so need not await the disk.
        "PRAGMA reverse_unordered_selects = ON",  # Counting on an order that was not asked for then fails.
    )
    _database["OPTIONS"] = {"init_command": "; ".join(_pragmas)}
DATABASES = {"default": _database}

INSTALLED_APPS = [
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.sessions",
    "django.contrib.messages",
    "django.contrib.staticfiles",
    "django_tables2",
    "reconcile",
    "operations",
    "tests.host",
]
MIDDLEWARE = [
    "django.middleware.security.SecurityMiddleware",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.common.CommonMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
]
TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "DIRS": [ROOT / "templates"],
        "APP_DIRS": True,
        "OPTIONS": {
            "context_processors": [
                "django.template.context_processors.request",
                "django.contrib.auth.context_processors.auth",
                "django.contrib.messages.context_processors.messages",
            ]
        },
    }
]

_in_memory = "django.core.mail.backends.locmem.EmailBackend"  # For the processes that tests start, too.
if django.VERSION >= (6, 1):
    MAILERS = {"default": {"BACKEND": _in_memory}}
else:
    EMAIL_BACKEND = _in_memory

RECONCILE = {
    "STATEMENTS": {"FETCH_DAYS": 0},  # Whether a test skips past midnight depends on when it runs.
    "LEASE_GRACE": 1,
    "POLL_INTERVAL": 0.5,
    "SWEEP_INTERVAL": 1,
}
globals().update(json.loads(os.environ.get("TEST_SETTINGS", "{}")))
