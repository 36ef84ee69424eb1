"""Tests that hold an adapter to the promises that it declares, judged on the server's own records."""

import json
import logging
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import pytest

from reconcile.core import attempt_logs
from reconcile.models import Stage
from reconcile.providers.events import BadSignature, Delivery
from reconcile.testing.conformance.harness import Adapter, Bench, bench_for, is_write

_TAKEN = {"accepted", "done"}
_CONTENT = "someone.private@example.com"


def _states(stage: Stage) -> list[str]:
    return list(stage.evidence.order_by("id").values_list("state_after", flat=True))


class _Suite:
    @pytest.fixture
    def bench(self, adapter: Adapter, db: None) -> Iterator[Bench]:
        with bench_for(adapter) as bench:
            yield bench


class Conformance(_Suite):
    """For an adapter of any protocol."""

    def test_one_send_makes_one_effect_and_names_it(self, bench: Bench) -> None:
        stage = bench.run()
        assert _states(stage)[0] in _TAKEN
        assert (bench.effects(), stage.attempts.count()) == (1, 1)
        assert stage.provider_ref

    def test_other_work_makes_another_effect(self, bench: Bench) -> None:
        first, second = bench.run(), bench.run()
        assert bench.effects() == 2
        assert first.provider_ref != second.provider_ref
        assert "duplicate" not in (first.concern, second.concern)

    @pytest.mark.parametrize("lookup", [True, False], ids=["with_lookup", "without_lookup"])
    def test_a_lost_reply_is_unknown_and_ends_with_one_effect(self, bench: Bench, lookup: bool) -> None:
        """Without the lookup, this is what tests a promise to deduplicate."""
        bench.lose_reply()
        stage = bench.run(lookup=lookup)
        assert _states(stage)[0] == "unknown"
        assert bench.effects() == 1
        assert not {"failed", "missing"} & set(_states(stage))
        assert stage.state in _TAKEN or stage.concern
        if lookup and bench.adapter.find and bench.provider.lookup_lag is not None:
            assert _TAKEN & set(_states(stage))

    def test_a_refused_connection_is_not_in_doubt(self, bench: Bench) -> None:
        bench.proxy.refuse()
        stage = bench.run(wait=0)
        assert (stage.state, bench.effects()) == ("ready", 0)
        bench.proxy.start()
        assert _TAKEN & set(_states(bench.resume(stage)))
        assert bench.effects() == 1

    def test_what_was_never_sent_is_not_found(self, bench: Bench) -> None:
        bench.run()  # So that there is something else to mistake for it.
        stage = bench.run(adopt=True)
        proves_absence = bench.adapter.find and bench.provider.lookup_lag is not None
        assert (stage.state, bench.effects()) == ("missing" if proves_absence else "unknown", 1)


class HttpConformance(Conformance):
    """Adds the faults that only a proxy that understands HTTP can cause."""

    def test_a_lost_request_is_sent_again_only_under_a_key(self, bench: Bench) -> None:
        bench.strike_write("drop_request")
        stage = bench.run()
        assert _states(stage)[0] == "unknown"
        was_taken = bool(_TAKEN & set(_states(stage)))
        assert bench.effects() == was_taken <= (bench.provider.dedupes_for is not None)

    @pytest.mark.parametrize("status", [429, 500, 503])
    def test_nothing_retries_behind_the_engine(self, bench: Bench, status: int) -> None:
        bench.strike_write("answer", None, status=status)
        stage = bench.run()
        assert sum(map(is_write, bench.proxy.requests())) == stage.attempts.count()

    def test_a_rate_limit_is_waited_out(self, bench: Bench) -> None:
        bench.strike_write("answer", status=429, retry_after=90)
        stage = bench.run(wait=80)
        assert (stage.state, bench.effects()) == ("ready", 0)
        bench.resume(stage)
        assert bench.effects() == 1

    @pytest.mark.parametrize("status", [408, 409, 500, 502])
    def test_an_error_after_the_effect_is_not_a_failure(self, bench: Bench, status: int) -> None:
        bench.strike_write("answer_after", status=status, body="{}")
        stage = bench.run()
        assert bench.effects() == 1
        assert not {"failed", "missing"} & set(_states(stage))

    def test_a_refusal_fails_at_once_and_its_words_are_not_kept(self, bench: Bench, caplog: Any) -> None:
        words = {"message": _CONTENT, "Message": _CONTENT, "code": _CONTENT, "ErrorCode": _CONTENT}
        bench.strike_write("answer", status=400, body=json.dumps({**words, "error": words}))
        with caplog.at_level(logging.DEBUG):
            stage = bench.run()
        assert (stage.state, stage.attempts.count(), bench.effects()) == ("failed", 1, 0)
        evidence = list(stage.evidence.values())
        for row in evidence:  # Only the attempt's log may have them, since it is shown by permission.
            row["details"].pop(attempt_logs.KEY, None)
        assert _CONTENT not in caplog.text + stage.last_error + str(evidence)

    @pytest.mark.parametrize(
        ("status", "body"), [(500, ""), (403, "{}"), (429, "{}"), (200, "{}"), (200, "<html>Sign in</html>")]
    )
    def test_a_lookup_that_fails_proves_nothing(self, bench: Bench, status: int, body: str) -> None:
        bench.proxy.script("answer", None, when=lambda sent: not is_write(sent), status=status, body=body)
        assert bench.run(adopt=True).state == "unknown"

    def test_a_server_that_hangs_is_left_at_the_deadline(self, bench: Bench) -> None:
        bench.provider.deadline = 2
        bench.strike_write("hold_after")
        assert _states(bench.run(wait=0))[0] == "unknown"


class WebhookConformance(_Suite):
    """For an adapter that takes webhooks."""

    @pytest.fixture
    def sent(self, bench: Bench) -> tuple[Stage, Delivery]:
        assert bench.adapter.delivery, "Give the Adapter a `delivery`."
        stage = bench.run(wait=0)
        return stage, bench.adapter.delivery(stage.reference, stage.provider_ref)

    def test_a_genuine_delivery_names_its_stage(self, bench: Bench, sent: tuple[Stage, Delivery]) -> None:
        stage, delivery = sent
        webhook = bench.provider.webhook
        webhook.verify(delivery)
        (event,), (repeat,) = webhook.events(delivery), webhook.events(delivery)
        assert event.id and event.id == repeat.id
        assert event.reference in (stage.reference, "")
        assert str(event.outcome.provider_ref) == stage.provider_ref

    @pytest.mark.parametrize("value", [None, "", "t=1,v1=é", "v1,AAAA", "Basic ="])
    def test_a_delivery_without_its_signature_is_refused(
        self, bench: Bench, sent: tuple[Stage, Delivery], value: str | None
    ) -> None:
        delivery = sent[1]
        headers = {} if value is None else dict.fromkeys(delivery.headers, value)
        with pytest.raises(BadSignature):
            bench.provider.webhook.verify(replace(delivery, headers=headers))

    def test_an_altered_delivery_is_refused(self, bench: Bench, sent: tuple[Stage, Delivery]) -> None:
        stage, delivery = sent
        if bench.adapter.signs_body:
            altered = replace(delivery, body=delivery.body.replace(stage.provider_ref.encode(), b"other"))
        else:
            cut_short = {name: value[:-2] for name, value in delivery.headers.items()}
            altered = replace(delivery, headers=cut_short)
        with pytest.raises(BadSignature):
            bench.provider.webhook.verify(altered)
