"""Sentry, where the host has started its SDK. It is told of a stage's bugs, without the work's content."""

import sys
from collections.abc import Iterable
from functools import cache, partial
from typing import Any

from reconcile.core.attempt_logs import MAX_MESSAGE
from reconcile.core.hiding import Hider, likely_secrets
from reconcile.engine.steps import ClaimedStep
from reconcile.errors import Unfinished

_REPORTED = "_reconcile_reported"
_FLUSH_WITHIN = 2.0
# The SDK fills these with addresses, queries, a job's arguments and the body of a web request.
_MAY_HOLD_CONTENT = ("breadcrumbs", "extra", "request", "threads")


def _running_sdk() -> Any:
    """A host that has not imported it has not started it."""
    sdk = sys.modules.get("sentry_sdk")
    return sdk if sdk and hasattr(sdk, "get_client") and sdk.get_client().is_active() else None


def report(error: BaseException, claimed: ClaimedStep, content: Iterable[str]) -> None:
    if (sdk := _running_sdk()) is None:
        return
    _report_only_once(sdk)
    call = claimed.call
    tags = {"operation": call.operation, "stage": call.stage, "step": str(claimed.step)}
    with sdk.new_scope() as scope:
        for name, value in {**tags, "operation_id": call.operation_id, "attempt": call.attempt}.items():
            scope.set_tag(f"reconcile.{name}", value)
        scope.add_event_processor(partial(_without_content, Hider(content)))
        sdk.capture_exception(error)
    vars(error)[_REPORTED] = True


def _without_content(hide: Hider, event: dict[str, Any], hint: dict[str, Any]) -> dict[str, Any]:
    for name in _MAY_HOLD_CONTENT:
        event.pop(name, None)
    for raised in event.get("exception", {}).get("values", ()):
        raised["value"] = hide(str(raised.get("value") or ""), MAX_MESSAGE)
        for frame in (raised.get("stacktrace") or {}).get("frames", ()):
            for name in ("vars", "pre_context", "post_context"):
                frame.pop(name, None)
            if line := frame.get("context_line"):
                frame["context_line"] = likely_secrets(str(line))
    return event


@cache
def _report_only_once(sdk: Any) -> None:
    """A protected function's caller gets an `Unfinished` that its bug caused, and may pass that on too."""

    def drop_repeats(event: dict[str, Any], hint: dict[str, Any]) -> dict[str, Any] | None:
        error = (hint.get("exc_info") or (None, None))[1]
        return None if isinstance(error, Unfinished) and hasattr(error.__cause__, _REPORTED) else event

    sdk.scope.add_global_event_processor(drop_repeats)


def flush() -> None:
    """For a process that ends without running exit handlers."""
    if sdk := _running_sdk():
        sdk.flush(_FLUSH_WITHIN)
