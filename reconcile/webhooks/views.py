import logging
from urllib.parse import urlsplit

from django.contrib.auth.decorators import login_not_required
from django.db import transaction
from django.http import HttpRequest, HttpResponse
from django.views.decorators.csrf import csrf_exempt
from django.views.decorators.http import require_POST

from reconcile import conf, logs
from reconcile.core import redaction, registry
from reconcile.core.definitions import Account
from reconcile.engine import accounts
from reconcile.providers.events import BadSignature, Delivery, Webhook
from reconcile.webhooks import storing


@csrf_exempt
@login_not_required
@transaction.non_atomic_requests
@require_POST
def receive(request: HttpRequest, provider: str, account: str | None = None) -> HttpResponse:
    declared = registry.providers.get(provider)
    if account is None:
        if declared is None or declared.webhook is None:
            return _answer(404, "No provider of that name takes webhooks.")
        return _receive(request, provider, declared.webhook, None)
    with redaction.scoped([]):
        try:
            found = declared and accounts.find(declared, account)
        except Exception as error:
            logs.failure("accounts_failed", error, provider=provider)
            return _answer(503, "The account could not be read. Try again later.")
        if not found or found.webhook is None:
            return _refuse(provider, 404, "No account of that name has had work and takes webhooks.")
        redaction.protect(*found.secrets)
        return _receive(request, provider, found.webhook, found)


def _receive(request: HttpRequest, provider: str, webhook: Webhook, account: Account | None) -> HttpResponse:
    limit = conf.webhooks().max_bytes
    declared = request.headers.get("content-length", "")
    if (declared.isdecimal() and int(declared[:20]) > limit) or len(body := request.read(limit + 1)) > limit:
        return _refuse(provider, 413, f"The body is over {limit:,} bytes (WEBHOOKS MAX_BYTES).")
    headers = {name.lower(): value for name, value in request.headers.items()}
    delivery = Delivery(_public_url(request), headers, body)
    try:
        webhook.verify(delivery)
    except BadSignature as error:
        return _refuse(provider, 401, str(error))
    except Exception as error:
        logs.failure("webhook_not_verified", error, provider=provider)
        return _answer(400, "The signature could not be checked.")
    try:
        events = list(webhook.events(delivery))
    except Exception as error:
        # Not acknowledged, so the provider offers it again once the reader is mended.
        logs.failure("webhook_unreadable", error, provider=provider)
        storing.store_unreadable(provider, body, error)
        return _answer(422, "The event could not be read.")
    storing.store(provider, events, account)
    storing.forget_unreadable(provider, body)
    return _answer(200, "Stored.")


def _public_url(request: HttpRequest) -> str:
    """Some providers sign the URL, and behind a proxy only BASE_URL knows it."""
    base = urlsplit(conf.options().base_url)
    if base.netloc:
        return f"{base.scheme}://{base.netloc}{request.get_full_path()}"
    return request.build_absolute_uri()


def _refuse(provider: str, status: int, why: str) -> HttpResponse:
    logs.event("webhook_refused", logging.WARNING, provider=provider, status=status)
    answer = _answer(status, why)
    if status == 401:
        answer["WWW-Authenticate"] = 'Basic realm="webhooks"'  # Some senders offer credentials only if asked.
    return answer


def _answer(status: int, text: str) -> HttpResponse:
    return HttpResponse(text, status=status, content_type="text/plain; charset=utf-8")
