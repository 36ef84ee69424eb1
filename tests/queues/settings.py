"""The test project, with the queue that TEST_QUEUE names. Only processes that the harness starts use it.

The queue's own tables are in a second database, so that a test can take Reconcile's away.
"""

import json
import os

from tests.settings import *  # noqa: F403
from tests.settings import DATABASES, INSTALLED_APPS

QUEUE = os.environ["TEST_QUEUE"]
_redis = os.environ.get("TEST_REDIS", "")
_APPS = {"django_q": ["django_q"], "celery": [], "rq": ["django_rq"], "tasks": ["django_tasks_db"]}
_LABELS = ("django_q", "django_tasks_database")


class Router:
    def db_for_read(self, model, **hints):
        return "queue" if model._meta.app_label in _LABELS else None

    db_for_write = db_for_read

    def allow_migrate(self, db, app_label, **hints):
        return (db == "queue") == (app_label in _LABELS)


INSTALLED_APPS = [*INSTALLED_APPS, *_APPS[QUEUE]]
DATABASE_ROUTERS = [Router()]
DATABASES["queue"] = {
    "ENGINE": "django.db.backends.sqlite3",
    "NAME": os.environ["TEST_QUEUE_DATABASE"],
    "OPTIONS": {
        "timeout": 60,
        "transaction_mode": "EXCLUSIVE",
        "init_command": "PRAGMA journal_mode = WAL; PRAGMA synchronous = OFF",
    },
}

Q_CLUSTER = {"orm": "queue", "workers": 2, "poll": 0.05, "timeout": 300, "retry": 600, "guard_cycle": 0.2}
Q_CLUSTER |= json.loads(os.environ.get("TEST_Q_CLUSTER", "{}"))
RQ_QUEUES = {"default": {"URL": _redis}, "other": {"URL": _redis}}
CELERY_BROKER_URL = _redis
TASKS = {"default": {"BACKEND": "django_tasks_db.DatabaseBackend", "QUEUES": ["default", "other"]}}

globals().update(json.loads(os.environ.get("TEST_SETTINGS", "{}")))

if QUEUE == "celery":
    import tests.queues.celery_app  # noqa: F401 As a project's own __init__.py would.
