"""What an operation's `samples` may hold beside plain inputs."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Sample:
    """An input that needs a tenant, or a key that your own rows name. Such a key must be new each time."""

    input: Any = None
    key: Any = None
    tenant: Any = None


@dataclass(frozen=True)
class Limit:
    """A cap on size. Each function asks for work as your own code does, and `over` must raise."""

    description: str
    largest: Callable[[], object]
    over: Callable[[], object]
    memory_mb: float = 100  # How much a worker may grow by.
