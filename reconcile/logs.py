"""Structured logs: ids and outcomes, never content."""

import json
import logging
from contextvars import ContextVar
from datetime import UTC, datetime

from reconcile.core import sentry
from reconcile.core.redaction import describe_error, scrub

logger = logging.getLogger("reconcile")

# True during a stage's call. A logging filter reads it from inside a library, so it cannot be an argument.
calling: ContextVar[bool] = ContextVar("reconcile_calling", default=False)


def event(name: str, level: int = logging.INFO, **fields: object) -> None:
    """One line of `name key=value`. The same fields are on the record as `record.reconcile`."""
    if logger.isEnabledFor(level):
        if level >= logging.ERROR:
            sentry.before_logging_an_error()
        given = {key: value for key, value in fields.items() if value is not None and value != ""}
        text = " ".join(f"{key}={json.dumps(value, default=str)}" for key, value in given.items())
        logger.log(level, "%s %s", name, text, extra={"reconcile": {"event": name, **given}})


def failure(name: str, error: BaseException, **fields: object) -> None:
    event(name, logging.ERROR, error=describe_error(error), **fields)


def _outside_calls(record: logging.LogRecord) -> bool:
    return not calling.get()


def hush(*names: str) -> None:
    """Silence libraries' loggers during our calls only: they write URLs, headers and bodies."""
    for name in names:
        logging.getLogger(name).addFilter(_outside_calls)


class JsonFormatter(logging.Formatter):
    """One JSON object a line. An exception is given by kind and place, because its text may hold content."""

    def format(self, record: logging.LogRecord) -> str:
        entry: dict[str, object] = {
            "at": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
        }
        entry.update(getattr(record, "reconcile", None) or {"message": scrub(record.getMessage())})
        if record.exc_info and record.exc_info[1]:
            entry["error"] = describe_error(record.exc_info[1])
        return json.dumps(entry, default=str)
