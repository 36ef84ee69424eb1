"""What a step leaves for whoever must debug it: its log, the signal `stage_raised`, and news for Sentry."""

import os
import traceback
from collections.abc import Sequence
from functools import partial

import httpx

from reconcile import logs, signals
from reconcile.core import hiding, sentry
from reconcile.core.attempt_logs import HEADING, MAX_MESSAGE, AttemptLog
from reconcile.core.reasons import Reason
from reconcile.core.redaction import is_in_library
from reconcile.engine import after_commit, listeners
from reconcile.engine.steps import ClaimedStep, StepResult
from reconcile.providers.http import request_logs
from reconcile.providers.http.exchanges import Exchange

_OUR_FOLDER = os.path.dirname(os.path.dirname(__file__)) + os.sep
_INNERMOST_FRAMES = -60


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
    shown = _shown_values(claimed)
    tags = {name: getattr(claimed.call, name) for name in ("operation", "operation_id", "stage", "attempt")}
    sentry.report(error, [*shown, *_secrets(claimed, exchanges, shown)], step=str(claimed.step), **tags)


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
        log.error, log.message = hide(type(error).__name__, 200), hide(_message(error), MAX_MESSAGE)
    return log


def _secrets(claimed: ClaimedStep, exchanges: Sequence[Exchange], shown: set[str]) -> list[str]:
    names, call = hiding.names_in(claimed.definition.operation.masked), claimed.call
    masked = hiding.texts_under([call.input, call.results], names, or_secret=True)
    return [
        *masked,
        *claimed.secrets,
        *(secret for made in exchanges for secret in request_logs.secrets_in(made, shown)),
    ]


def _shown_values(claimed: ClaimedStep) -> set[str]:
    call = claimed.call
    work = [call.input, call.results, call.references, call.provider_ref, call.key, call.tenant]
    return {call.reference, *claimed.other_references, *hiding.texts_in(work)}


def _listed(exchanges: Sequence[Exchange]) -> list[Exchange]:
    """An SDK's request may be on record twice, by its permit and because it was noticed. The fuller stays."""
    hosts = {made: made.described.host for made in exchanges if made.described}
    of_permits = {host.partition(":")[0] for made, host in hosts.items() if made.by_sdk}
    noticed = [made for made, host in hosts.items() if not made.by_sdk and host not in of_permits]
    permits = [made for made, host in hosts.items() if made.by_sdk and (host or not noticed)]
    own = [made for made in exchanges if made.asked]
    return sorted([*own, *permits, *noticed], key=lambda made: made.began)


def traceback_of(error: BaseException, *, brief: bool = False) -> str:
    """As Python prints it, from the host's first frame. `brief` leaves out causes and libraries' frames."""
    try:
        whole = traceback.TracebackException.from_exception(error, limit=_INNERMOST_FRAMES)
    except Exception:  # An exception can make any of its attributes raise.
        frames = "".join(traceback.format_tb(error.__traceback__, _INNERMOST_FRAMES))
        return f"{HEADING}{frames}{type(error).__name__}"
    theirs = [frame for frame in whole.stack if not frame.filename.startswith(_OUR_FOLDER)]
    if brief and (own := [frame for frame in theirs if not is_in_library(frame.filename)]):
        whole.stack[:] = own
    elif theirs:
        del whole.stack[: whole.stack.index(theirs[0])]
    if _is_only_a_status(error):
        return "".join([HEADING, *whole.stack.format(), "httpx.HTTPStatusError"])
    return "".join(whole.format(chain=not brief))


def _is_only_a_status(error: BaseException) -> bool:
    """Its text is the attempt's reason, which a page gives in the reader's language."""
    return isinstance(error, httpx.HTTPStatusError) and any(isinstance(text, Reason) for text in error.args)


def _message(error: BaseException) -> str:
    try:
        return "" if _is_only_a_status(error) else str(error)
    except Exception:
        return ""
