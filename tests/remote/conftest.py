from tests.api.conftest import api, load, payout, service  # noqa: F401
