from django.db import transaction
from django.http import HttpResponse
from django.urls import include, path
from django_q.tasks import async_task

from reconcile import InsideTransaction
from shop.stages import receipt


def start(request, key):
    receipt.start(key)
    if "fail" in request.GET:
        raise RuntimeError("The view fails after starting.")
    return HttpResponse()


def run(request, key):
    try:
        return HttpResponse(receipt.run(key).status)
    except InsideTransaction as error:
        return HttpResponse(str(error), status=409)


@transaction.non_atomic_requests
def run_outside(request, key):
    return run(request, key)


def status(request, key):
    return HttpResponse(record.status if (record := receipt.get(key)) else "none")


def enqueue(request, key):
    return HttpResponse(async_task("shop.jobs.which_cluster"))


urlpatterns = [
    path("staff/tools/reconcile/", include("reconcile.urls")),
    *(path(f"{view.__name__}/<key>", view) for view in (start, run, run_outside, status, enqueue)),
]
