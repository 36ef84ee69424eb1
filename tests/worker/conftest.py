from tests.worker.far import far  # noqa: F401
