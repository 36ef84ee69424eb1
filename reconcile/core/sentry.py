"""Sentry, where the host has started its SDK. It is told of a stage's bugs, without the work's content."""

import sys
from collections.abc import Iterable
from functools import cache, partial
from typing import Any

from reconcile.core.attempt_logs import MAX_MESSAGE
from reconcile.core.calls import Work
from reconcile.core.hiding import Hider, likely_secrets, values_of
from reconcile.errors import Unfinished

_REPORTED = "_reconcile_reported"
_FLUSH_WITHIN = 2.0
# The SDK fills these with addresses, queries, a job's arguments and the body of a web request.
_MAY_HOLD_CONTENT = ("breadcrumbs", "extra", "request")


def _running_sdk() -> Any:
    """A host that has not imported it has not started it."""
    sdk = sys.modules.get("sentry_sdk")
    return sdk if sdk and hasattr(sdk, "get_client") and sdk.get_client().is_active() else None


def report(error: BaseException, work: Work, secrets: Iterable[str], **tags: object) -> None:
    if (sdk := _running_sdk()) is None:
        return
    _watch_other_events(sdk)
    tags |= {name: getattr(work, name) for name in ("operation", "operation_id", "stage")}
    with sdk.new_scope() as scope:
        for name, value in tags.items():
            scope.set_tag(f"reconcile.{name}", value)
        scope.add_event_processor(partial(_without_content, Hider([*values_of(work), *secrets])))
        sdk.capture_exception(error)
    vars(error)[_REPORTED] = True


def before_logging_an_error() -> None:
    """The SDK makes an event of it, and may add the local variables of every frame on the stack."""
    if sdk := _running_sdk():
        _watch_other_events(sdk)


def _without_content(hide: Hider, event: dict[str, Any], hint: dict[str, Any]) -> dict[str, Any]:
    for name in _MAY_HOLD_CONTENT:
        event.pop(name, None)
    event["threads"] = {"values": []}  # Without the key, the SDK would attach the stack afterwards.
    for raised in event.get("exception", {}).get("values", ()):
        raised["value"] = hide(str(raised.get("value") or ""), MAX_MESSAGE)
        for frame in (raised.get("stacktrace") or {}).get("frames", ()):
            for name in ("vars", "pre_context", "post_context"):
                frame.pop(name, None)
            if line := frame.get("context_line"):
                frame["context_line"] = likely_secrets(str(line))
    return event


@cache
def _watch_other_events(sdk: Any) -> None:
    def process(event: dict[str, Any], hint: dict[str, Any]) -> dict[str, Any] | None:
        if event.get("logger") == "reconcile":
            return _without_content(Hider(), event, hint)
        # A protected function's caller gets an `Unfinished` that its bug caused, and may pass that on too.
        error = (hint.get("exc_info") or (None, None))[1]
        return None if isinstance(error, Unfinished) and hasattr(error.__cause__, _REPORTED) else event

    sdk.scope.add_global_event_processor(process)


def flush() -> None:
    """For a process that ends without running exit handlers."""
    if sdk := _running_sdk():
        sdk.flush(_FLUSH_WITHIN)
