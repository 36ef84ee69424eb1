import hmac
from collections.abc import Callable

from django.contrib.auth.decorators import login_not_required
from django.db import DatabaseError, transaction
from django.http import HttpRequest, HttpResponse
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_safe

from reconcile import conf
from reconcile.monitoring import health

View = Callable[[HttpRequest], HttpResponse]


def _for_machines(view: View) -> View:
    """Whatever the host's settings, the view needs no session and opens no transaction."""
    return transaction.non_atomic_requests(login_not_required(never_cache(require_safe(view))))


def _text(words: str, status: int, **headers: str) -> HttpResponse:
    return HttpResponse(f"{words}\n", "text/plain; charset=utf-8", status=status, headers=headers)


def _probe(find_trouble: Callable[[], str]) -> View:
    def view(request: HttpRequest) -> HttpResponse:
        trouble = find_trouble()
        return _text(trouble, 503) if trouble else _text("ok", 200)

    return _for_machines(view)


live = _probe(lambda: "")
ready = _probe(health.not_ready)
workers = _probe(health.not_working)


@_for_machines
def metrics(request: HttpRequest) -> HttpResponse:
    token = conf.metrics().token
    if not token:
        return _text('Metrics are off until RECONCILE["METRICS"]["TOKEN"] is set.', 404)
    scheme, _, given = request.headers.get("Authorization", "").partition(" ")
    if scheme.lower() != "bearer" or not hmac.compare_digest(given.strip().encode(), token.strip().encode()):
        return _text("Send the metrics token as a bearer token.", 401, **{"WWW-Authenticate": "Bearer"})

    from reconcile.monitoring import figures  # Only a process that is scraped loads prometheus_client.

    try:
        return HttpResponse(figures.exposition(), "text/plain; version=0.0.4; charset=utf-8")
    except DatabaseError:
        return _text(health.NO_DATABASE, 503)
