from typing import Any

from django.contrib.auth.decorators import login_not_required
from django.db import transaction
from django.http import HttpRequest, HttpResponseBase
from django.urls import path
from django.views.decorators.cache import never_cache
from django.views.decorators.csrf import csrf_exempt


# A claim's marker must be committed before its reply leaves, whatever the host does with its own views.
@transaction.non_atomic_requests
@login_not_required
@csrf_exempt
@never_cache
def version_1(request: HttpRequest, route: str = "", **_: Any) -> HttpResponseBase:
    from reconcile.api.v1 import service  # Late, so that a worker that only builds links does not load it.

    return service.serve(request, route)


urlpatterns = [
    path("v1/", version_1, name="api"),
    path("v1/<path:route>", version_1, name="api"),
]
