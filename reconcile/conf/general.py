"""The keys of `RECONCILE` that are in no section."""

import re
from dataclasses import dataclass, field
from importlib.util import find_spec

from reconcile.core.quantities import Rate
from reconcile.core.states import WORKER_LANES

OTHER_ENVIRONMENTS = (
    *("staging", "development", "dev", "testing", "test", "demo"),
    *("local", "ci", "qa", "uat", "preview", "sandbox"),
)
_NOT_PRODUCTION = re.compile(rf"({'|'.join(OTHER_ENVIRONMENTS)})([^a-z].*)?", re.IGNORECASE)


@dataclass(frozen=True)
class Options:
    environment: str = "production"
    namespace: str = ""
    base_url: str = ""
    threads: int = 32
    bulk_threads: int = 16
    async_calls: int = 5000
    async_http: str = "httpcore"
    bulk_rate: str | None = "100/s"
    lease_grace: float = 5.0
    poll_interval: float = 3.0
    sweep_interval: float = 15.0
    no_worker_after: float = 120.0
    listen: bool = True
    run_on: str = ""
    run_on_queues: dict[str, str] = field(default_factory=dict)
    max_input_bytes: int = 65_536
    max_input_depth: int = 16
    max_batch: int = 1_000_000
    max_queue_depth: int = 1_000_000
    max_run_time: float = 3600.0

    def __post_init__(self) -> None:
        # A wrong guess would either switch approvals off in production, or let a copy send for real.
        if not self.production and not _NOT_PRODUCTION.fullmatch(self.environment):
            raise ValueError(
                f'ENVIRONMENT must be "production", or begin with one of: {", ".join(OTHER_ENVIRONMENTS)}. '
                f"{self.environment!r} could be either. Use NAMESPACE to tell two productions apart."
            )
        if self.bulk_rate is not None:
            Rate.parse(self.bulk_rate, "BULK_RATE")
        if self.async_http not in ("httpcore", "aiohttp"):
            raise ValueError(f'ASYNC_HTTP is "httpcore" or "aiohttp", not {self.async_http!r}.')
        if self.async_http == "aiohttp" and not find_spec("aiohttp"):
            raise ValueError("ASYNC_HTTP needs aiohttp. Install reconcile-console[aiohttp].")
        if self.run_on not in ("", "django_q", "celery", "rq", "tasks"):
            raise ValueError(f'RUN_ON is "django_q", "celery", "rq" or "tasks", not {self.run_on!r}.')
        if not isinstance(self.run_on_queues, dict) or not all(
            lane in WORKER_LANES and isinstance(name, str) for lane, name in self.run_on_queues.items()
        ):
            raise ValueError('RUN_ON_QUEUES maps "interactive" or "bulk" to the name of a queue.')

    @property
    def production(self) -> bool:
        return self.environment.strip().lower() in ("production", "prod")
