from django.http import HttpResponse
from django.urls import path
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from reconcile.core import registry
from tests.support import wait_for


def order(request, key):
    with trace.get_tracer("shop").start_as_current_span(f"request {key}"):
        registry.latest("notice").start(key, {"to": "buyer@example.com"})
    return HttpResponse()


urlpatterns = [path("orders/<key>", order)]


def test_a_trace_follows_an_operation_from_its_request_through_its_stages(
    notice, workers, client, settings, monkeypatch
):
    provider, exporter = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr(trace, "get_tracer_provider", lambda: provider)
    settings.ROOT_URLCONF = __name__
    operation, account = notice(stages=["a", "b"], deadline=30)
    operation.start("untraced")
    client.post("/orders/1")
    account.script("drop_reply", match=operation.get("1").stages.get(name="a").reference)
    client.post("/orders/2")
    workers.in_thread()
    wait_for(lambda: operation.records().filter(status="done").count() == 3)

    spans = exporter.get_finished_spans()

    def under(name):
        (request,) = [span.context for span in spans if span.name == name]
        return [
            (span.name, span.attributes["reconcile.outcome"])
            for span in spans
            if span.parent
            and (span.context.trace_id, span.parent.span_id) == (request.trace_id, request.span_id)
        ]

    assert under("request 1") == [
        ("notice.a send", "unknown"),
        ("notice.a lookup", "done"),
        ("notice.b send", "done"),
    ]
    assert under("request 2") == [("notice.a send", "done"), ("notice.b send", "done")]
    assert len(spans) == 7
    assert not any("buyer@" in span.to_json() for span in spans)
