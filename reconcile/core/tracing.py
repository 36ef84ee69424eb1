"""OpenTelemetry, where it is installed: each call is a span in the trace that started its operation."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from importlib.util import find_spec
from typing import Any

from reconcile.outcomes import Mismatch, Rejected, Retry, Unknown

_FAILURES = {outcome.kind for outcome in (Mismatch, Rejected, Retry, Unknown)}


@cache
def _propagator() -> Any:
    if find_spec("opentelemetry") is None or find_spec("opentelemetry.trace") is None:
        return None
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

    return TraceContextTextMapPropagator()


def current() -> str:
    """The W3C traceparent of the running span, or ""."""
    carrier: dict[str, str] = {}
    if propagator := _propagator():
        propagator.inject(carrier)
    return carrier.get("traceparent", "")


@contextmanager
def span(
    parent: str, name: str, *, local: bool = False, **attributes: str | int
) -> Iterator[Callable[[str, str], object]]:
    """Yields a function that sets one more attribute. An "outcome" that is a failure marks an error."""
    if not parent or not _propagator():
        yield lambda key, value: None
        return
    from opentelemetry import trace

    with trace.get_tracer("reconcile").start_as_current_span(
        name,
        context=_propagator().extract({"traceparent": parent}),
        kind=trace.SpanKind.INTERNAL if local else trace.SpanKind.CLIENT,
        attributes={f"reconcile.{key}": value for key, value in attributes.items()},
        record_exception=False,
        set_status_on_exception=False,
    ) as running:

        def fail(error_type: str) -> None:
            # No description: a reason or an exception's text may hold content.
            running.set_attribute("error.type", error_type)
            running.set_status(trace.StatusCode.ERROR)

        def label(key: str, value: str) -> None:
            running.set_attribute(f"reconcile.{key}", value)
            if key == "outcome" and value in _FAILURES:
                fail(value)

        try:
            yield label
        except Exception as error:
            fail(type(error).__qualname__)
            raise
