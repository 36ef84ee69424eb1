"""How the accounts of tenants are doing. There may be thousands, so only the troubled ones are listed."""

from dataclasses import dataclass
from datetime import datetime

from django.db.models import Exists, OuterRef, Q, QuerySet
from django.utils.translation import gettext as _

from reconcile.access import permissions
from reconcile.access.permissions import User
from reconcile.console.health import (
    sentence_for_failures,
    sentence_for_hold,
    word_for_failures,
    word_for_pause,
)
from reconcile.console.wording import times
from reconcile.core import registry
from reconcile.core.definitions.accounts import is_unknown, key_of
from reconcile.engine.capacity.pauses import Pauses, Scope
from reconcile.models import AccountGate, AccountTenant, Pause

Trouble = AccountGate.Trouble
MOST = 50
TENANTS_NAMED = 3


@dataclass
class Standing:
    provider: str
    account: str
    tenants: list[str]  # A few of those that the viewer may see.
    word: str
    shape: str
    detail: str
    pause: Pause | None

    @property
    def key(self) -> str:
        return key_of(self.provider, self.account)

    @property
    def is_unknown(self) -> bool:
        return is_unknown(self.account)


def are_declared() -> bool:
    return bool(providers())


def providers() -> list[str]:
    """One that no longer has `accounts` may have left gates and pauses, which hold nothing."""
    return [provider.name for provider in registry.providers.values() if provider.accounts]


def troubled(user: User, pauses: Pauses, now: datetime) -> tuple[list[Standing], int]:
    """The first of them, and how many there are. Those that are paused come first."""
    paused = [target.partition("/")[::2] for kind, target in pauses.rows if kind == Scope.ACCOUNT]
    gates = AccountGate.objects.filter(~Q(trouble="") | Q(hold_until__gt=now.timestamp()) | Q(failures__gt=0))
    if not permissions.sees(user, None):
        theirs = _visible(user).filter(account__in=[account for _provider, account in paused])
        paused = sorted(set(paused) & set(theirs.values_list("provider", "account")))
        gates = gates.filter(
            Exists(_visible(user).filter(provider=OuterRef("provider"), account=OuterRef("account")))
        )
    paused = [account for account in paused if account[0] in providers()]
    gates = gates.filter(provider__in=providers()).exclude(key__in=[key_of(*account) for account in paused])
    first = [*sorted(paused), *gates.order_by("-trouble", "key").values_list("provider", "account")[:MOST]]
    return of(user, first[:MOST], pauses, now), len(paused) + gates.count()


def named(user: User, name: str, pauses: Pauses, now: datetime) -> tuple[list[Standing], int]:
    """Likewise for the accounts with this id, or of this tenant, troubled or not."""
    found = _visible(user).filter(Q(account=name) | Q(tenant=name), provider__in=providers())
    accounts = found.values_list("provider", "account").distinct().order_by("provider", "account")
    return (of(user, list(accounts[:MOST]), pauses, now), accounts.count()) if name.isprintable() else ([], 0)


def of(user: User, accounts: list[tuple[str, str]], pauses: Pauses, now: datetime) -> list[Standing]:
    gates = AccountGate.objects.in_bulk([key_of(*account) for account in accounts])
    standings = []
    for provider, account in accounts:
        key, found = key_of(provider, account), _visible(user).filter(provider=provider, account=account)
        tenants = list(
            found.order_by("tenant").values_list("tenant", flat=True).distinct()[: TENANTS_NAMED + 1]
        )
        names = [*tenants[:TENANTS_NAMED], "…"] if len(tenants) > TENANTS_NAMED else tenants
        pause, gate = pauses.of_account(key) or pauses.of_provider(provider), gates.get(key) or AccountGate()
        standings.append(Standing(provider, account, names, *_judge(gate, pause, now.timestamp()), pause))
    return standings


def _visible(user: User) -> QuerySet[AccountTenant]:
    return permissions.scope(user, AccountTenant.objects.all())


def _judge(gate: AccountGate, pause: Pause | None, now: float) -> tuple[str, str, str]:
    if pause:
        return word_for_pause(pause), "off", _("No sends or lookups are made. Its work waits.")
    probe = times.due(gate.closed_until, now)
    if gate.trouble == Trouble.UNUSABLE:
        detail = _("No usable account was given for the tenant. Work waits. Earliest probe: %s.")
        return _("No account"), "bad", detail % probe
    if gate.trouble == Trouble.KEY_REFUSED:
        detail = _("Renew the credentials. Work waits, except for probes. Earliest probe: %s.")
        return _("Credentials refused"), "bad", detail % probe
    if gate.opened_at:
        detail = _("The breaker is open, so work waits, except for probes. Earliest probe: %s.")
        return _("Breaker open"), "bad", detail % probe
    if gate.hold_until > now:
        return _("Slowed"), "warn", sentence_for_hold(gate, now)
    if gate.failures:
        return word_for_failures(gate), "warn", sentence_for_failures(gate)
    if gate.trouble == Trouble.THROTTLED or gate.throttled_since:
        return _("Was throttled"), "warn", ""
    return _("No outage of its own"), "idle", ""  # Every call may still be refused, or held.
