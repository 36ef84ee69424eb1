"""Reviews a large project and one a quarter of its size, beside `ast.parse` alone.

    python -m benchmarks.review [--lines 200000] [PATH ...]

The project is generated: apps of models, views, services and tasks that call one another and one shared
client, with faults planted in each, which the review must find. A PATH is measured as it is, without its
tests. Each figure is the least CPU time of three runs. The parse drops each tree at once, which is fastest.
"""

import argparse
import ast
import gc
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from reconcile.review.code import files, report

TARGETS = {"parse": 20.0, "growth": 5.0}  # Against the parse, and for four times the lines.

CLIENT = """
import requests

class Client:
    def __init__(self):
        self.session = requests.Session()

    def call(self, method, path, headers=None):
        reply = self.session.request(method, f"https://example.com/{path}", headers=headers, timeout=5)
        reply.raise_for_status()
        return reply.json()
"""
APP = {
    "models.py": """
from django.db import models

class Order(models.Model):
    status = models.CharField(max_length=20, default="new")
    total = models.IntegerField(default=0)

    def describe(self):
        return f"{self.pk}: {self.status.title()}"
""",
    "services.py": """
import requests
from client import Client
from .models import Order

def charge(order_id):
    order = Order.objects.get(pk=order_id)
    Client().call("POST", "charges", {"Idempotency-Key": f"order-{order.pk}"})
    order.status = "paid"
    order.save(update_fields=["status"])

def tell(order_id):
    Client().call("POST", "messages")

def rates():
    return requests.get("https://example.com/rates").json()
""",
    "tasks.py": """
from celery import shared_task
from . import services

@shared_task(autoretry_for=(OSError,), max_retries=5)
def finish(order_id):
    services.charge(order_id)
    services.tell(order_id)
""",
    "views.py": """
from django.db import transaction
from django.http import JsonResponse
from django.views import View
from .models import Order
from .tasks import finish

class Buy(View):
    def post(self, request):
        with transaction.atomic():
            order = Order.objects.create(total=int(request.POST["total"]))
            finish.delay(order.pk)
        return JsonResponse({"order": order.describe()})
""",
}
ORDINARY = """
def report_{n}(request, status="paid"):
    rows = []
    for order in Order.objects.filter(status=status).order_by("-pk")[:50]:
        if order.total > {n} and not request.GET.get("all"):
            continue
        try:
            rows.append({{"text": order.describe(), "share": round(order.total / {n}, 2)}})
        except ZeroDivisionError:
            rows.append({{"text": str(order.pk).zfill(8)}})
    return JsonResponse({{"rows": sorted(rows, key=lambda row: row["text"])}})
"""
PLANTED = ("no_timeout", "unsafe_retry", "enqueue_before_commit")


def generate(folder: Path, lines: int) -> int:
    """Returns the number of apps."""
    app = {**APP, "__init__.py": ""}
    app["views.py"] += "".join(ORDINARY.format(n=n) for n in range(40))
    apps = max(lines // sum(text.count("\n") for text in app.values()), 1)
    (folder / "client.py").write_text(CLIENT)
    for number in range(apps):
        (folder / f"app{number}").mkdir()
        for name, text in app.items():
            (folder / f"app{number}" / name).write_text(text)
    return apps


def least_time(work: Callable[[], object]) -> float:
    times = []
    for _ in range(3):
        gc.collect()
        started = time.process_time()
        work()
        times.append(time.process_time() - started)
    return min(times)


def measure(folder: Path) -> tuple[float, float]:
    """Prints a row, and returns the seconds of the review and of the parse."""
    paths = [each for each in files.on_disk(folder) if not files.is_test(each.relative_to(folder))]
    sources = [each.read_bytes() for each in paths]

    def parse_all() -> None:
        for source in sources:
            with suppress(SyntaxError):
                ast.parse(source)

    review, parse = least_time(lambda: report.as_json(folder)), least_time(parse_all)
    lines = sum(each.count(b"\n") for each in sources)
    print(
        f"| {folder.name} | {lines:,} | {parse:.2f} s | {review:.2f} s | {review / parse:.1f}x |", flush=True
    )
    return review, parse


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--lines", type=int, default=200_000)
    parser.add_argument("paths", metavar="PATH", nargs="*", type=Path)
    options = parser.parse_args(arguments)
    print("| Project | Lines | ast.parse | Review | Ratio |\n|---|---|---|---|---|")
    if options.paths:
        measured = [measure(path.resolve()) for path in options.paths]
        return int(any(review / parse > TARGETS["parse"] for review, parse in measured))
    measured = []
    with tempfile.TemporaryDirectory() as temporary:
        for name, lines in (("quarter", options.lines // 4), ("whole", options.lines)):
            (folder := Path(temporary, name)).mkdir()
            apps = generate(folder, lines)
            found = Counter(each.rule for each in report.review(folder).findings)
            if found != dict.fromkeys(PLANTED, apps):
                sys.exit(f"{apps} of each of {PLANTED} were planted, and the review found {dict(found)}.")
            measured.append(measure(folder))
    (quarter, _), (whole, parse) = measured
    print(f"\nFour times the lines take {whole / quarter:.1f} times as long.")
    return int(whole / parse > TARGETS["parse"] or whole / quarter > TARGETS["growth"])


if __name__ == "__main__":
    sys.exit(main())
