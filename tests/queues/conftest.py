import shutil

import pytest

from tests.queues import harness


@pytest.fixture(scope="session")
def redis_url(tmp_path_factory):
    if not shutil.which("redis-server"):
        pytest.skip("needs redis-server")
    with harness.redis_server(tmp_path_factory.mktemp("redis")) as url:
        yield url


@pytest.fixture(params=harness.QUEUES)
def queue(request, workers, redis_url):
    """Each queue in turn. For some only: `@pytest.mark.parametrize("queue", ["rq"], indirect=True)`."""
    return harness.Queue(request.param, workers, redis_url, jobs=request.module.__name__)
