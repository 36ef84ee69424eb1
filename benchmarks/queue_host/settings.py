import json
import os

import dj_database_url

QUEUE, _watched, _database, _redis = json.loads(os.environ["BENCHMARK_QUEUE"])
_APPS = {"django_q": ["django_q"], "celery": [], "rq": ["django_rq"], "tasks": ["django_tasks_db"]}

SECRET_KEY = "benchmark"
INSTALLED_APPS = ["django.contrib.auth", "django.contrib.contenttypes", "django_tables2", "reconcile"]
INSTALLED_APPS += _APPS[QUEUE]
DATABASES = {"default": dj_database_url.parse(_database, conn_max_age=None)}
RECONCILE = {"WATCH": [QUEUE] if _watched else []}

Q_CLUSTER = {"redis": _redis, "workers": 1, "timeout": 600, "retry": 900, "recycle": 10**6, "save_limit": -1}
RQ_QUEUES = {"default": {"URL": _redis}}
CELERY_BROKER_URL = _redis
TASKS = {"default": {"BACKEND": "django_tasks_db.DatabaseBackend"}}
