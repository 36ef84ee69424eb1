"""What a call says of its account beyond the breaker, and what it says of the provider as a whole."""

from dataclasses import replace

from reconcile.core.states import Lane
from reconcile.engine.steps import StepResult
from reconcile.models import AccountGate

Trouble = AccountGate.Trouble

THROTTLE_PATIENCE = 60.0  # An account that is throttled for so long needs a person.


def may_blame_provider(result: StepResult) -> bool:
    """A call to an address of the account's own says nothing of the provider."""
    provider, account = result.claimed.definition.provider, result.claimed.account
    if result.overran and account is None:
        return False  # It may be the host's `accounts` that hangs.
    return provider is not None and not (account and provider.is_elsewhere(account))


def for_provider(gate: AccountGate, result: StepResult) -> StepResult:
    """Only an account's first failure counts, so the provider's breaker opens when many fail in a row."""
    is_news = result.healthy or not gate.failures or (result.claimed.probe and not gate.opened_at)
    counts = is_news and may_blame_provider(result)
    return replace(result, healthy=result.healthy if counts else None, key_refused=False, hold=0)


def observe(gate: AccountGate, result: StepResult, time: float) -> None:
    """After the breaker has counted the call."""
    if result.account_is_left:  # No call will ever show that it is well.
        gate.opened_at, gate.failures, gate.failed_sends, gate.ramp = None, 0, 0, 0
        gate.key_refused_at = gate.lookups_work_since = gate.throttled_since = 0
    elif result.hold:
        gate.throttled_since = gate.throttled_since or time
    elif result.healthy and result.claimed.began >= gate.hold_until:
        gate.throttled_since = 0
    if gate.opened_at and gate.key_refused_at:
        if result.key_refused:
            gate.trouble = Trouble.UNUSABLE if result.no_account else Trouble.KEY_REFUSED
    elif gate.opened_at:
        gate.trouble = Trouble.FAILING
    elif gate.throttled_since and gate.hold_until - gate.throttled_since >= THROTTLE_PATIENCE:
        gate.trouble = Trouble.THROTTLED
    else:
        gate.trouble = ""


def reconsider(gate: AccountGate, time: float) -> None:
    """Have every lane ask about the account's held work as soon as the gate allows."""
    for lane in Lane:
        if gate.release_at(lane) is not None:
            gate.set_release(lane, max(time, gate.closed_until))
