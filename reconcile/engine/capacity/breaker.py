"""When a provider is held for failing or for refusing our credentials, and when its work goes on.

The health of sends is judged by sends: a lookup that succeeds clears only the failures of lookups.
"""

from reconcile.core.definitions import Provider
from reconcile.core.states import Step
from reconcile.db import clock
from reconcile.engine.steps import StepResult
from reconcile.models import AccountGate, Gate, Stage
from reconcile.models.controls import BaseGate

RAMP_DONE = 64
COOLDOWN_GROWTH = 12  # The longest wait between probes, in cooldowns.
IDLE_COOLDOWNS = 60  # How long an open breaker waits for a send to probe with.

# Refused credentials hold a provider after so many calls or seconds, even one that has no breaker.
KEY_REFUSALS = 10
KEY_PATIENCE = 60.0


def is_failure(result: StepResult) -> bool:
    return result.key_refused or result.healthy is False


def observe(provider: Provider, gate: BaseGate, result: StepResult, time: float) -> None:
    """Count a call for or against its provider. While the breaker is open, only a probe counts."""
    if gate.opened_at and not result.claimed.probe:
        return
    if is_failure(result):
        _failed(provider, gate, result, time)
    elif result.healthy:
        _succeeded(provider, gate, result, time)
    elif gate.opened_at:
        gate.probe_at = time


def _failed(provider: Provider, gate: BaseGate, result: StepResult, time: float) -> None:
    is_send = result.claimed.step == Step.SEND
    if not gate.failures:
        gate.key_refused_at = 0  # A worker of an earlier release resets `failures` and not this.
    gate.failed_sends = gate.sends_in_a_row + is_send
    gate.failures += 1
    gate.lookups_work_since = 0
    if result.key_refused and not result.claimed.definition.operation.urgent:
        gate.key_refused_at = gate.key_refused_at or time
        if is_send:
            gate.refused_stage = result.claimed.stage_id
    elif is_send or not gate.failed_sends:
        gate.key_refused_at = 0

    if not gate.opened_at:
        if _trips(provider, gate, time):
            gate.opened_at, gate.probe_at, gate.probes = clock.as_datetime(time), time + provider.cooldown, 0
    elif provider.trip_after or gate.key_refused_at:
        gate.probe_at = time + provider.cooldown * min(2 ** min(gate.probes, 10), COOLDOWN_GROWTH)
    else:
        close(gate)


def _trips(provider: Provider, gate: BaseGate, time: float) -> bool:
    if gate.key_refused_at and (gate.failures >= KEY_REFUSALS or time - gate.key_refused_at >= KEY_PATIENCE):
        return True
    return _is_too_many(provider, gate.failures)


def _is_too_many(provider: Provider, failures: int) -> bool:
    return provider.trip_after is not None and failures >= provider.trip_after


def _succeeded(provider: Provider, gate: BaseGate, result: StepResult, time: float) -> None:
    if result.claimed.step == Step.LOOKUP:
        gate.failures = gate.failed_sends = gate.sends_in_a_row
    elif result.claimed.began >= gate.key_refused_at or gate.opened_at:
        if gate.key_refused_at and gate.failed_sends:
            gate.key_worked_at = result.claimed.began
        gate.failures = gate.failed_sends = 0
    else:
        return  # It was on its way before the credentials were refused, so it says nothing of them now.
    if not gate.failures:
        gate.key_refused_at = 0

    if not gate.opened_at:
        gate.ramp = gate.ramp + 1 if 0 < gate.ramp < RAMP_DONE else 0
    elif gate.key_refused_at or _is_too_many(provider, gate.failures):
        # The next probe goes at once, so lookups are not held up while no send is waiting.
        gate.lookups_work_since = gate.lookups_work_since or time
        gate.probe_at, gate.probes = time, max(gate.probes - 1, 0)
    else:
        close(gate)


def close(gate: BaseGate) -> None:
    gate.opened_at, gate.lookups_work_since, gate.ramp = None, 0, 2


def is_idle(provider: Provider, gate: BaseGate, time: float) -> bool:
    """Whether lookups work and no send has come to probe with. Then the breaker has nothing to hold."""
    return 0 < gate.lookups_work_since <= time - IDLE_COOLDOWNS * provider.cooldown


def probe_step(gate: BaseGate) -> str:
    """A lookup is the harmless probe, but it cannot show that sends work, and may be what is broken."""
    # A send that is refused is harmless too, so there sends have the first turn and every other one.
    sends_turn = gate.probes % 2 == 0 if gate.key_refused_at else gate.probes % 4 == 3
    return Step.SEND if sends_turn or gate.lookups_work_since else Step.LOOKUP


def blame_refusal(stage: Stage, result: StepResult) -> None:
    """Before a send's result is recorded: make it an ordinary retry if this work alone is refused.

    That is so once the provider has taken another send since it first turned this one away, as when one
    tenant's token has expired. The stage then backs off, and reaches a person when its attempts run out.
    An alert never waits for credentials, because nobody would hear that it waits.
    """
    if not result.key_refused or result.claimed.probe:
        return
    facts = stage.facts
    turned_away = [send.at for send in facts.sends[:-1] if send.free and send.round == facts.round]
    gate = (Gate if stage.tenant_account is None else AccountGate).objects.filter(pk=stage.gate_key)
    if stage.is_urgent or (turned_away and gate.filter(key_worked_at__gt=turned_away[0]).exists()):
        result.key_refused, result.free, result.healthy = False, False, None
