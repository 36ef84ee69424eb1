"""What differs in an older checkout of the product, so that the same histories can be run against it."""

import inspect
from types import SimpleNamespace

import httpx

from reconcile import Provider, Retry, outcomes
from reconcile.models.proposals import Item

try:
    from reconcile.engine.unended_sends import calls as running_calls
except ImportError:
    running_calls = set()

try:
    from reconcile.engine import on_change
except ImportError:
    on_change = SimpleNamespace()

KeyRefused = getattr(outcomes, "KeyRefused", Retry)
_OPTIONS = inspect.signature(Provider).parameters

# What each label rested on, before a proposal kept its grounds.
_GROUNDS = {
    "no_effect": {"provider_word", "ruling"},
    "proven_absent": {"lookup_lag", "retention", "errors_end"},
    "ruled_absent": {"ruling"},
    "deduplicated": {"dedupes_for"},
    "replaceable": {"replaceable"},
}


def grounds_of(item: Item):
    if hasattr(item, "grounds"):
        return frozenset(ground["on"] for ground in item.grounds)
    return frozenset(_GROUNDS.get(item.risk_why, ()))


def declarable(promises):
    """A promise that cannot be declared is as true as before, and the engine is not told."""
    return {name: value for name, value in promises.items() if name in _OPTIONS}


def on_waiting_for_writes(call, action):
    """An attempt ends only once its writes have. An older one does not wait for them."""
    if changed := getattr(getattr(call.line, "record", None), "_changed", None):
        wait = changed.wait
        changed.wait = lambda timeout: (action(), wait(timeout))


_transports = {}


def through(host, transport):
    """The options that give a provider this transport."""
    if "transport" in _OPTIONS:
        return {"transport": transport}
    from reconcile.providers.connection import Connection

    _transports[host], Connection.exchange = transport, _exchange
    return {}


def _exchange(connection, request, time_left):
    connection.wrote = True
    try:
        response = _transports[request.url.host].handle_request(request)
    except httpx.ConnectError:
        connection.wrote = False
        raise
    body = b"".join(response.iter_raw())
    return SimpleNamespace(status=response.status_code, headers=response.headers.raw, body=body)
