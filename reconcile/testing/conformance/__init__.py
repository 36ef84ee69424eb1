"""Tests that every adapter must pass. Subclass the suites that apply, and give an `adapter` fixture."""

import pytest

pytest.register_assert_rewrite(f"{__name__}.suites")

from reconcile.testing.conformance.harness import Adapter  # noqa: E402
from reconcile.testing.conformance.suites import Conformance, HttpConformance, WebhookConformance  # noqa: E402

__all__ = ["Adapter", "Conformance", "HttpConformance", "WebhookConformance"]
