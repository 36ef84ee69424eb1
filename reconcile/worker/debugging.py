"""What a step leaves for whoever must debug it: its log, the signal `stage_raised`, and news for Sentry."""

from collections.abc import Sequence
from functools import partial

from reconcile import logs, signals
from reconcile.core import hiding, sentry
from reconcile.core.attempt_logs import AttemptLog
from reconcile.core.tracebacks import message_of, traceback_of
from reconcile.engine import after_commit, listeners
from reconcile.engine.steps import ClaimedStep, StepResult
from reconcile.providers.http import request_logs
from reconcile.providers.http.exchanges import Exchange


def explain(result: StepResult) -> StepResult:
    """Give the result its log, and tell of its exception. No failure here may cost the result."""
    claimed, error, exchanges = result.claimed, result.raised, result.exchanges
    result.raised, result.exchanges = None, ()  # They hold frames and bodies, and a result may wait long.
    if error is None and not exchanges:
        return result
    try:
        text = result.traceback
        if error is not None:
            text = traceback_of(error, brief=any(made.error is error for made in exchanges))
        result.log = log_of(claimed, exchanges, text, error)
        if error is not None and result.log and result.is_bug:
            result.log.is_bug = True
            _tell_sentry(claimed, error, exchanges)
    except Exception as failure:
        logs.failure("attempt_log_failed", failure, operation_id=result.operation_id)
    if error is not None:
        told = {"exception": error, "call": claimed.call, "step": str(claimed.step), "bug": result.is_bug}
        sender = claimed.definition.operation
        after_commit.run(partial(listeners.send, signals.stage_raised, sender, result.operation_id, **told))
    return result


def _tell_sentry(claimed: ClaimedStep, error: BaseException, exchanges: Sequence[Exchange]) -> None:
    secrets = [*claimed.other_references, *_secrets(claimed, exchanges, _shown_values(claimed))]
    sentry.report(error, claimed.call, secrets, step=str(claimed.step), attempt=claimed.call.attempt)


def log_of(
    claimed: ClaimedStep, exchanges: Sequence[Exchange], printed: str, error: BaseException | None = None
) -> AttemptLog | None:
    if not (listed := _listed(exchanges)) and not printed:
        return None
    log, shown = AttemptLog(), _shown_values(claimed)
    has_text = printed or any(
        made.error_reply is not None or (made.described and made.described.body) for made in listed
    )
    hide = hiding.Hider(_secrets(claimed, listed if has_text else (), shown))
    for made in listed:
        log.add(request_logs.of(made, shown, hide))
    if printed:
        log = log.with_traceback(printed, hide)
    if error is not None:
        log = log.with_error(type(error).__name__, message_of(error), hide)
    return log


def _secrets(claimed: ClaimedStep, exchanges: Sequence[Exchange], shown: set[str]) -> list[str]:
    return [
        *hiding.masked_in(claimed.call, claimed.definition.operation.masked),
        *claimed.secrets,
        *(secret for made in exchanges for secret in request_logs.secrets_in(made, shown)),
    ]


def _shown_values(claimed: ClaimedStep) -> set[str]:
    return {*claimed.other_references, *hiding.values_of(claimed.call)}


def _listed(exchanges: Sequence[Exchange]) -> list[Exchange]:
    """An SDK's request may be on record twice, by its permit and because it was noticed. The fuller stays."""
    hosts = {made: made.described.host for made in exchanges if made.described}
    of_permits = {host.partition(":")[0] for made, host in hosts.items() if made.by_sdk}
    noticed = [made for made, host in hosts.items() if not made.by_sdk and host not in of_permits]
    permits = [made for made, host in hosts.items() if made.by_sdk and (host or not noticed)]
    own = [made for made in exchanges if made.asked]
    return sorted([*own, *permits, *noticed], key=lambda made: made.began)
