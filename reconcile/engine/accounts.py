"""Which account a stage belongs to, where each tenant has its own.

Its id is fixed when the work starts, and no call for the stage goes to any other. Only work that has
never reached the provider follows its tenant to a new account. An account's own address is stored before
any send goes to it, because another address may know nothing of what was sent.
"""

from collections.abc import Iterable, Mapping

from django.db import transaction
from django.db.models import Max

from reconcile.core import redaction, registry
from reconcile.core.definitions import Account, Provider
from reconcile.core.definitions.accounts import is_unknown, unknown_id
from reconcile.core.facts import AttemptResult
from reconcile.core.reasons import _
from reconcile.core.states import State
from reconcile.db.bulk import Row
from reconcile.engine import fence
from reconcile.engine.batch import StageBatch
from reconcile.engine.steps import StepResult
from reconcile.errors import InvalidInput
from reconcile.models import AccountTenant, Stage
from reconcile.outcomes import Absent, Unknown

MOST_TENANTS = 20
ASKED_ELSEWHERE = _("It is not at the account's new address, but it was sent to the old one.")


class Assigner:
    """Gives new stages their accounts. The host is asked once about each tenant."""

    def __init__(self) -> None:
        self._given: dict[tuple[str, str], list[Account]] = {}
        self._used: set[tuple[str, str, str]] = set()

    def assign(self, stages: Iterable[Row], named: Mapping[str, str], adopted: bool) -> None:
        """`named` has the ids of the accounts that adopted work was sent to, by provider."""
        for stage in stages:
            provider, tenant = registry.providers.get(stage["provider"]), stage["tenant"]
            if provider is None or provider.accounts is None:
                continue
            if (provider.name, tenant) not in self._given:
                self._given[provider.name, tenant] = _accounts_of(provider, tenant)
            wanted, given = named.get(provider.name), self._given[provider.name, tenant]
            account = next((account for account in given if wanted in (None, account.id)), None)
            if adopted and account is None:  # With another tenant's, it would get that tenant's webhooks.
                lacks = f"does not give tenant {tenant!r} the account {wanted!r}"
                raise InvalidInput(
                    f"The accounts function of {provider.name} "
                    f"{lacks if given else f'gave no account for tenant {tenant!r}'}. "
                    "Work can be adopted only with the account that it may have been sent to."
                )
            stage["account"] = account.id if account else unknown_id(tenant)
            if account and (address := provider.address_of(account)):
                stage["known_extra"] = {"address": address}
            self._used.add((provider.name, stage["account"], tenant))

    def save(self) -> None:
        _note_tenants(self._used)


def _accounts_of(provider: Provider, tenant: str) -> list[Account]:
    """The work is recorded even if the host cannot say. Its first step asks again, and reports why not."""
    try:
        with transaction.atomic(), redaction.scoped([]):  # A failed query must not doom the caller's work.
            return provider.accounts_of(tenant)
    except Exception:
        return []


def _note_tenants(used: set[tuple[str, str, str]]) -> None:
    if not used:
        return
    providers, _accounts, tenants = map(set, zip(*used, strict=True))
    known = AccountTenant.objects.filter(provider__in=providers, tenant__in=tenants)
    new = used - set(known.values_list("provider", "account", "tenant"))
    AccountTenant.objects.bulk_create(
        AccountTenant(provider=provider, account=account, tenant=tenant)
        for provider, account, tenant in sorted(new)
    )


def tenants_of(provider: str, account: str) -> list[str]:
    """Those whose work has had the account. The last to begin using it comes first."""
    found = AccountTenant.objects.filter(provider=provider, account=account).values_list("tenant")
    return [tenant for tenant, _id in found.annotate(last=Max("id")).order_by("-last")[:MOST_TENANTS]]


def find(provider: Provider, account_id: str) -> Account | None:
    """An account by its id, through a tenant that has used it. It runs the host's code, which may raise."""
    if provider.accounts is None or not account_id.isprintable():
        return None
    for name in dict.fromkeys([account_id, account_id.removesuffix("/")]):
        for tenant in tenants_of(provider.name, name):
            if found := [account for account in provider.accounts_of(tenant) if account.id == name]:
                return found[0]
    return None


def doubt_absence(stage: Stage, result: StepResult) -> None:
    """A new address may show an effect, but cannot show that the old one has none."""
    if result.claimed.asks_elsewhere and stage.state not in (State.MISSING, State.FAILED):
        result.outcomes = [
            (under, Unknown(ASKED_ELSEWHERE) if isinstance(said, Absent) else said)
            for under, said in result.outcomes
        ]


def follow(batch: StageBatch, stage: Stage, result: StepResult) -> None:
    """After a step is recorded: move the stage to its tenant's new account, or have it wait for its own."""
    facts = stage.facts
    if result.claimed.account_id != stage.account:
        return  # It was moved while the step ran.
    if result.address_now is not None:
        if result.claimed.allowed_keys is not None:  # A repeat, whose key the new address may not know.
            _wait_for_account(batch, stage)
            return
        facts.address = result.address_now
    if result.account_now is None:
        if facts.account_gone_at and not (result.no_account or result.overran):
            facts.account_gone_since = facts.account_gone_at = 0
            batch.advance(stage)
        return
    result.account_is_left = len(tenants_of(stage.provider, stage.account)) <= 1
    siblings = batch.stages_of[stage.operation_id].values()
    alike = [other for other in siblings if other.gate_key == stage.gate_key]
    if is_unknown(stage.account) or all(map(_never_arrived, alike)):
        _move(batch, alike, result.account_now)
    else:
        _wait_for_account(batch, stage)


def _wait_for_account(batch: StageBatch, stage: Stage) -> None:
    facts = stage.facts
    facts.account_gone_since, facts.account_gone_at = facts.account_gone_since or batch.time, batch.time
    batch.advance(stage)


def has_arrived(stage: Stage) -> bool:
    """Whether it is known to have reached its account, so that it cannot have moved since."""
    facts = stage.facts
    unsettled = (AttemptResult.NOT_SENT, AttemptResult.RUNNING, AttemptResult.LAPSED)
    has_news = facts.adopted or facts.effects or facts.mismatched or facts.sighted
    return bool(has_news) or any(send.verdict not in unsettled for send in facts.sends)


def _never_arrived(stage: Stage) -> bool:
    none_left = all(send.verdict == AttemptResult.NOT_SENT for send in stage.facts.sends)
    return none_left and not (stage.facts.restored or has_arrived(stage))


def _move(batch: StageBatch, stages: list[Stage], account: str) -> None:
    first = stages[0]
    fence.put_up(batch, first.operation_id)  # An earlier release may have started it.
    Stage.objects.filter(id__in=[stage.id for stage in stages]).update(account=account)
    _note_tenants({(first.provider, account, first.tenant)})
    for stage in stages:
        stage.account, facts = account, batch.edit(stage)
        facts.account_gone_since = facts.account_gone_at = 0
        batch.advance(stage)
