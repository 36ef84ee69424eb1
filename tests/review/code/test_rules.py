"""Each way of writing a fault, beside the sound code that looks most like it.

A file in examples/ holds projects. `=== title` begins one, and `--- path` another file of it. A line
that must be reported ends in `#! rule`, and no other line may be.
"""

import re
from pathlib import Path

import pytest

from reconcile.review.code import report

IMPORTS = """\
import asyncio, hashlib, logging, smtplib, time, uuid, aiohttp, backoff, boto3, django_rq, dramatiq, httpx, requests, stripe
from contextlib import contextmanager, suppress
from datetime import date, timedelta
from functools import partial, wraps
from urllib.request import Request, urlopen
from celery import shared_task
from django.conf import settings
from django.core.mail import EmailMessage, send_mail
from django.db import models, transaction
from django.db.models.signals import post_delete, post_save
from django.dispatch import receiver
from django.utils import timezone
from django.views import View
from django_q.tasks import async_task
from reconcile import Absent, Done, Operation, Rejected, Retry, at_most_once, current_call
def pay(order):
    return requests.post("https://pay.example/charges", json={"order": order}, timeout=5)
"""  # noqa: E501


def examples():
    for path in sorted((Path(__file__).parent / "examples").glob("*.txt")):
        for title, text in re.findall(r"^=== (.*)\n((?:(?!===).*\n)*)", path.read_text(), re.M):
            first, *rest = re.split(r"^--- (.*)\n", text, flags=re.M)
            files = {"shop/app.py": IMPORTS + first, **dict(zip(rest[::2], rest[1::2], strict=True))}
            yield pytest.param(files, id=f"{path.stem}: {title}")


@pytest.mark.parametrize("files", list(examples()))
def test_exactly_the_marked_lines_are_reported(write, files):
    write({"shop/__init__.py": "", **files})
    found = report.review(".")
    marked = {
        (path, number, rule)
        for path, text in files.items()
        for number, line in enumerate(text.splitlines(), 1)
        for rule in line.partition("#! ")[2].split()
    }
    assert found.skipped == []
    assert {(each.path, each.line, each.rule) for each in found.findings} == marked
