"""The one interface to what differs by database. `postgres.py` and `sqlite.py` override what they need."""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from datetime import datetime
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from django.core.checks import Error
from django.db import models

from reconcile.guard import Guard

M = TypeVar("M", bound=models.Model)
Row = dict[str, Any]  # Values by column.
RowsByModel = dict[type[models.Model], list[Row]]
Marks = dict[str, str]  # See `restores/fingerprint.py`.
Database = dict[str, Any]  # One entry of the DATABASES setting.

_PLAIN = (models.CharField, models.TextField, models.IntegerField, models.FloatField, models.BooleanField)


@cache
def converted_fields(model: type[models.Model]) -> list[models.Field]:
    """The fields whose values no database driver takes or gives just as they are."""
    return [field for field in model._meta.fields if not isinstance(field, (*_PLAIN, models.ForeignKey))]


class Opening(NamedTuple):
    """What the first statement of a worker's transaction learnt. False means that it must be asked."""

    time: float
    nothing_paused: bool = False
    providers_healthy: bool = False


class Promotion(NamedTuple):
    """Of a server that was a streaming standby, with no recovery target, and has not restarted since."""

    last_commit_at: datetime  # The last that it had from the old primary.
    up_for: float  # Seconds.


class TimeLimit:
    def __init__(self, seconds: float) -> None:
        self.seconds, self.ends_at = seconds, time.monotonic() + seconds
        # Each statement holds it, because one that ran just after a rollback would commit by itself.
        self.lock = threading.RLock()

    def is_up(self) -> bool:
        return time.monotonic() >= self.ends_at


class Dialect:
    NOW = "NULL"  # SQL for the server's time in seconds, or NULL where there is no server.
    UNSYNCED = "NULL"  # SQL that lets its statement commit without waiting for the disk.
    TRIGGERS_BLOCK_REBUILDS = False  # Whether triggers must be dropped for a migration or a flush.
    HAS_SERVER = True  # A server that is down may come back. A file that cannot be opened will not.

    # Connections and transactions.

    def configure(self, connection: Any) -> None:
        """Make a new connection safe beside other processes, so that a host has nothing to set."""

    def check_options(self, options: dict[str, Any]) -> Iterator[Error]:
        """The host's database `OPTIONS` under which a promise would not hold."""
        yield Error("The default database must be PostgreSQL or SQLite.", id="reconcile.E003")

    def unpooled_options(self, options: dict[str, Any]) -> dict[str, Any]:
        """The host's `OPTIONS`, for a connection that one thread keeps for its small writes."""
        return options

    def time_now(self) -> float:
        return time.time()

    def open_worker_transaction(self) -> Opening:
        return Opening(self.time_now())

    def limit_waits(self, execute: Callable[..., Any], sql: Any, *arguments: Any) -> Any:
        """An execute wrapper that limits how long each transaction may wait for a lock or stand idle."""
        return execute(sql, *arguments)

    def limit_statements(self, seconds: float) -> None:
        """Give each statement of the open transaction, and each pause between them, this long."""

    def rolling_back_at(self, limit: TimeLimit) -> AbstractContextManager[None]:
        """Free the open transaction's locks if the block outlasts the limit, where no server does so."""
        return nullcontext()

    def is_aborted(self) -> bool:
        """Whether an error that someone swallowed has doomed the open transaction."""
        return False

    # Reading and writing rows.

    def one_of(self, values: list[Any]) -> tuple[str, Any]:
        """The SQL that stands for `IN (values)`, and its one parameter."""
        raise NotImplementedError

    def row_lock(self, table: str, *, wait: bool) -> str:
        """The clause that locks the rows read. SQLite needs none: a transaction holds its one write lock."""
        return ""

    def try_lock(self, name: str) -> bool:
        """Take the lock so named, until the commit. False if another transaction has it.

        It saves waiting where no row can be skipped, as when an insert would meet an uncommitted one.
        """
        return True

    def running_transactions(self) -> range | None:
        """Numbers that include those of all open transactions. None where they commit in order."""
        return None

    def select(self, model: type[M], sql: str, values: Sequence[Any]) -> list[M]:
        return list(model._default_manager.raw(sql, values))

    def write(self, updates: RowsByModel, inserts: RowsByModel) -> None:
        """The rows of one model all have the same columns. Those of an update include the primary key."""
        raise NotImplementedError

    def insert_new(self, model: type[M], rows: list[Row], unique: str) -> dict[Any, int]:
        """Skip the rows whose `unique` column is taken. Returns the ids of the others, by that column."""
        raise NotImplementedError

    def load(self, model: type[M], columns: Sequence[str], rows: list[tuple[Any, ...]]) -> None:
        """Insert very many small rows, whose values the driver takes as they are."""
        raise NotImplementedError

    def create_trigger(self, guard: Guard) -> list[str]:
        return []

    # Making databases ready.

    def setup_lock(self) -> AbstractContextManager[None]:
        """Lets one process at a time set the database up."""
        return nullcontext()

    def empty_database(self, like: Any, path: Path, own_server: Any) -> AbstractContextManager[Database]:
        """A drill's stand-in for the connection `like`. For an unsupported kind, it refuses queries.

        A file is kept at `path`. A server's takes its name from `path`, and `own_server(name)` may make it.
        """
        return nullcontext({})

    # Waking workers.

    def notify(self, message: str) -> None:
        """Pass a message to every process that listens."""

    def listen(self, heard: Callable[[str], None], stopped: threading.Event) -> None:
        """Call `heard` with each message until `stopped`. Where the text is not known it gives ""."""
        stopped.wait()

    # Noticing a restore.

    def bind_to_server(self) -> float:
        """Refuse this connection's worker transactions on any other server, where a pooler may take them.

        Returns a number that names this run of the server, or 0 for a standby.
        """
        return 0

    def readable_marks(self) -> list[str]:
        """The names to give to `read_marks`. Finding them out costs more than reading them."""
        return []

    def read_marks(self, names: list[str]) -> Marks:
        return {}

    def withheld_marks(self) -> list[str]:
        """What this role may not read, so that a restore may go unnoticed."""
        return []

    def promotion(self) -> Promotion | None:
        """None unless the server itself shows that it is a promoted standby."""
        return None

    def waits_for_a_standby(self) -> bool:
        """Whether this connection's commits do."""
        return False

    def note_markers(self) -> None:
        """Once the open transaction has committed, note outside the database how many markers it has."""

    def has_lost_markers(self) -> bool:
        """Whether the database has made fewer send markers than that note remembers."""
        return False

    def forget_markers(self) -> None:
        """Remove that note."""
