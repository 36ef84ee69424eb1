"""The record of what operators have done to the whole installation."""

import getpass
import logging
from contextlib import suppress

from reconcile import logs
from reconcile.db import clock
from reconcile.models.installation import UpkeepEntry


def write(action: str, actor: str, summary: str, target: str = "") -> None:
    UpkeepEntry.objects.create(
        at=clock.now(), action=action, actor=actor[:200], summary=summary[:500], target=target
    )
    logs.event(action, logging.WARNING)


def shell_user() -> str:
    with suppress(OSError, KeyError):  # A container's user may have no name.
        return f"shell:{getpass.getuser()}"
    return "shell"
