import os

from celery import Celery

app = Celery("tests", include=os.environ["TEST_JOBS"].split())
app.config_from_object("django.conf:settings", namespace="CELERY")
app.set_default()
