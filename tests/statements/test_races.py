"""Applying a statement beside other transactions, on PostgreSQL."""

import pytest

from reconcile.cases import findings, teams
from reconcile.core.states import Source
from reconcile.engine import evidence
from reconcile.models.cases import Incident
from reconcile.outcomes import Rejected
from tests.cases.conftest import at_once
from tests.cases.test_races import hold_the_first_incident
from tests.statements.shop import open_cases
from tests.support import sweep_on_demand

pytestmark = [pytest.mark.postgres, pytest.mark.django_db(transaction=True)]


@pytest.mark.parametrize("shop", [{"failures_are_final": True}], indirect=True)
def test_a_hand_over_does_not_deadlock_with_a_statements_evidence_and_findings(shop, person, monkeypatch):
    on_call, operator = person("on-call"), person("operator")
    earlier, failed = shop.refund("earlier"), shop.refund("failed")
    came_back = Rejected("It came back.", provider_ref=earlier.provider_ref)
    evidence.take(evidence.Report(earlier.id, came_back, Source.WEBHOOK))
    findings.open_many([findings.Finding("k", "only_at_provider", team="payments", provider="refunds")])
    # The finding's cause comes first in the lock order, and the evidence is taken first.
    assert sorted(Incident.objects.values_list("reason", flat=True)) == ["only_at_provider", "reversed"]
    holding = hold_the_first_incident(monkeypatch)
    rows = shop.row(failed, status="failed"), shop.row(provider_ref="stray")
    results = at_once(
        lambda: shop.apply(*rows), lambda: holding.wait(30) and teams.hand_over(on_call, "payments", operator)
    )
    assert [each for each in results if isinstance(each, Exception)] == []
    assert open_cases() == [*[("", "only_at_provider")] * 2, ("earlier", "reversed"), ("failed", "reversed")]
    sweep_on_demand()  # The hand-over held the finding's incident, so the sweep puts its case there.
    assert [each.cases.count() for each in Incident.objects.all()] == [2, 2]
