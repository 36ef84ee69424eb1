"""OpenTelemetry, where it is installed: each call is a span in the trace that started its operation."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from importlib.util import find_spec
from typing import Any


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
def span(parent: str, name: str, **attributes: str | int) -> Iterator[Callable[[str, str], object]]:
    """Yields a function that sets one more attribute."""
    if not parent or not _propagator():
        yield lambda key, value: None
        return
    from opentelemetry import trace

    with trace.get_tracer("reconcile").start_as_current_span(
        name,
        context=_propagator().extract({"traceparent": parent}),
        attributes={f"reconcile.{key}": value for key, value in attributes.items()},
        record_exception=False,
        set_status_on_exception=False,
    ) as running:
        yield lambda key, value: running.set_attribute(f"reconcile.{key}", value)
