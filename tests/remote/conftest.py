from tests.api.conftest import api, load, payout, service  # noqa: F401
from tests.worker.far import far  # noqa: F401
