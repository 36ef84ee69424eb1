import pytest
from prometheus_client.parser import text_string_to_metric_families

TOKEN = "a-token-for-the-tests"


@pytest.fixture
def scrape(client, configure, db):
    """Returns the samples, each under its name and then its labels' values in the labels' order."""
    configure(METRICS={"TOKEN": TOKEN})

    def get():
        reply = client.get("/ops/metrics", headers={"Authorization": f"Bearer {TOKEN}"})
        assert reply.status_code == 200
        get.families = list(text_string_to_metric_families(reply.text))
        return {
            (
                sample.name.removeprefix("reconcile_"),
                *(sample.labels[name] for name in sorted(sample.labels)),
            ): sample.value
            for family in get.families
            for sample in family.samples
        }

    return get
