"""Declares the operations in the TOML files, and registers their checks and the API's sweep."""

from contextlib import suppress
from typing import Any

from django.core.checks import CheckMessage, register
from django.core.exceptions import ImproperlyConfigured

from reconcile.api.options import options
from reconcile.core import registry
from reconcile.db import clock
from reconcile.engine import listeners
from reconcile.models.api import Claim
from reconcile.remote import callbacks, declarations

FORGET_EVERY = 3600.0
FORGET_AT_ONCE = 5000

_forget_at = 0.0


def forget_old_claims() -> bool:
    global _forget_at
    if clock.ticks() < _forget_at or not any(stage.remote for stage in registry.handlers.values()):
        return False
    old = Claim.objects.filter(began__lt=clock.time_now() - options().keep_claims)
    more = Claim.objects.filter(id__in=old.values("id")[:FORGET_AT_ONCE]).delete()[0] == FORGET_AT_ONCE
    _forget_at = 0 if more else clock.ticks() + FORGET_EVERY
    return more


@register("reconcile")
def check(**_: Any) -> list[CheckMessage]:
    with suppress(ImproperlyConfigured):  # The setting's own check reports it.
        return list(callbacks.faults())
    return []


listeners.sweeps.append(forget_old_claims)
for _path in options().files():
    declarations.load(_path)
